// SPDX-License-Identifier: MIT
#include "pool/reclaim.h"

#include "gc/gc.h"
#include "pool/page.h"
#include "pool/pending.h"

#define FIRST_PAUSE_NS (10 * NS_PER_US)
#define LONGEST_PAUSE_NS NS_PER_MS

static bool lane_has_free_blocks(const struct lane *lane)
{
	for (int kind = 0; kind < ARENAS; kind++)
		if (heap_first(&lane->heaps[kind], BLOCK_ALIGN))
			return true;
	return false;
}

/* The fence after which all of the lane's free blocks are anybody's. */
static struct fence lane_fence(const struct lane *lane)
{
	struct fence fence = { lane->timeline, 0 };

	spin_lock(&lane->timeline->lock);
	if (lane_has_free_blocks(lane))
		fence.seq = lane->timeline->issued;
	spin_unlock(&lane->timeline->lock);
	return fence;
}

void lanes_poll(struct account *account, const struct lane *except)
{
	const struct cumoor_pool *pool;
	const struct lane *lane;

	account_for_each_lane(pool, lane, account)
		if (!except || lane->timeline != except->timeline)
			fence_poll(lane_fence(lane));
}

/* If @block has passed, merge it into its free neighbour @into of another lane. */
static bool merge(struct account *account, struct block *block, const struct block *into)
{
	if (!fence_passed(block_fence(block)) || spares_stock(&account->spares, 2))
		return false;
	block = heap_hold(block, block->addr, block_end(block), &account->spares);
	account_give(block_heap(into), block, 0);
	return true;
}

static bool is_free_in_lane(const struct block *block)
{
	return block && block->state == BLOCK_FREE && !block_is_vacant(block);
}

/* An idle page or region may be in the free blocks of several lanes. Make it one lane's. */
static void gather(struct arena *arena)
{
	struct account *account = arena->pool->account;

	account_freeze(account);
	for (struct block *b = arena->borders; b;) {
		bool merged =
			is_free_in_lane(b->prev) && is_free_in_lane(b->next) &&
			(merge(account, b->next, b->prev) || merge(account, b->prev, b->next));

		b = merged ? arena->borders : b->peer_next;
	}
	account_thaw(account);
}

static struct block *hold_idle_pages(struct heap *heap, struct page_filter filter, size_t most)
{
	struct block *block, *run;

	heap_for_each(block, heap, SMALL_PAGE) {
		run = fence_passed(block_fence(block)) ? pages_hold_idle(block, filter, most)
						       : NULL;
		if (run)
			return run;
	}
	return NULL;
}

static void release_pages(struct heap *heap, uint64_t keep, bool overflow)
{
	struct account *account = heap->arena->pool->account;
	struct page_filter filter = { .host = overflow, .shared = true };

	if (overflow && heap->arena->kind == ARENA_OVERFLOW)
		keep = 0;
	while ((account->reserved > keep || !keep) && !spares_stock(&account->spares, 4)) {
		struct block *run;

		account_freeze(account);
		run = hold_idle_pages(heap, filter, keep ? account->reserved - keep : SIZE_MAX);
		account_thaw(account);
		if (!run)
			return;
		pages_unmap(region_of(run), run->addr, run->size);
		account_freeze(account);
		account_give(&heap->arena->vacant, run, 0);
		account_thaw(account);
	}
}

/* For a paged region, this holds only if it has no pages. */
static bool hold_idle_region(struct account *account, struct region *region)
{
	struct block *block;
	bool idle;

	account_freeze(account);
	block = region_sole_block(region);
	idle = block && block->state == BLOCK_FREE && fence_passed(block_fence(block)) &&
	       (!region->page_size || block_is_vacant(block));
	if (idle) {
		heap_hold(block, block->addr, block_end(block), &account->spares);
		block_set_heap(block, &region->arena->vacant);
	}
	account_thaw(account);
	return idle;
}

static void release_regions(struct arena *arena, uint64_t keep)
{
	struct account *account = arena->pool->account;
	struct region *region, *next;

	list_for_each_safe(region, next, &arena->regions, link)
		if ((region->page_size || account->reserved > keep) &&
		    hold_idle_region(account, region))
			region_destroy(region);
}

static void reclaim_pool(struct cumoor_pool *pool, uint64_t keep, unsigned int flags)
{
	const struct gc *gc = pool->account->gc;
	struct lane *lane;

	/* cuMemFree waits for the whole device, which would ruin a capture. */
	if (pool->captured || (pool->plain && (flags & RECLAIM_CAPTURING || (gc && gc->announced))))
		return;
	for (int kind = ARENAS; kind--;) {
		gather(&pool->arenas[kind]);
		if (!pool->plain)
			list_for_each(lane, &pool->lanes, link)
				release_pages(&lane->heaps[kind], keep, flags & RECLAIM_OVERFLOW);
		if (pool->plain || flags & RECLAIM_OVERFLOW)
			release_regions(&pool->arenas[kind], keep);
	}
}

bool reclaim(struct account *account, uint64_t keep, unsigned int flags)
{
	uint64_t before = account->reserved;
	struct cumoor_pool *pool;

	lanes_poll(account, NULL);
	/* A page that moved is released only once its old address is unmapped too. */
	pending_collect(account, NULL);
	list_for_each(pool, &account->pools, link)
		reclaim_pool(pool, keep, flags);
	return account->reserved < before;
}

static void pool_drain(struct cumoor_pool *pool, unsigned int flags)
{
	const struct lane *lane;

	list_for_each(lane, &pool->lanes, link)
		fence_poll(lane_fence(lane));
	reclaim_pool(pool, 0, RECLAIM_OVERFLOW | flags);
	for (int kind = 0; kind < ARENAS; kind++)
		if (!list_empty(&pool->arenas[kind].regions))
			return;
	pool->state = POOL_UNUSED;
}

void account_collect(struct account *account, struct lane *taker)
{
	bool capturing = taker && account->dev && !taker->timeline->gc;
	struct cumoor_pool *pool;

	list_for_each(pool, &account->pools, link) {
		if (pool->state == POOL_CLOSING && !fence_poll(pool->closed)) {
			pool->state = POOL_DRAINING;
			pool->captured = false;
			timeline_pass(pool->lifetime);
		}
	}
	pending_collect(account, taker);
	list_for_each(pool, &account->pools, link)
		if (pool->state == POOL_DRAINING)
			pool_drain(pool, capturing ? RECLAIM_CAPTURING : 0);
}

/* A fence that there is no memory to note is not waited for. */
static void settling_begin(struct account *account, struct settling *settling)
{
	const struct cumoor_pool *pool;
	const struct lane *lane;

	pending_fences(account, &settling->fences);
	list_for_each(pool, &account->pools, link)
		if (pool->state == POOL_CLOSING)
			fence_set_add(&settling->fences, pool->closed);
	account_for_each_lane(pool, lane, account)
		fence_set_add(&settling->fences, lane_fence(lane));
}

/* It polls, since waiting on one event might pick the one stream that is stalled. */
bool settle(struct account *account, struct settling *settling)
{
	if (settling->done)
		return false;
	if (!settling->pause_ns) {
		settling->pause_ns = FIRST_PAUSE_NS;
		settling_begin(account, settling);
	}
	settling->done = !fence_set_poll(&settling->fences) && !pending_held(account);
	if (!settling->done) {
		pthread_mutex_unlock(&account->lock);
		sleep_ns(settling->pause_ns);
		pthread_mutex_lock(&account->lock);
		settling->pause_ns = min_u64(2 * settling->pause_ns, LONGEST_PAUSE_NS);
	}
	return true;
}

void settling_free(struct settling *settling)
{
	fence_set_free(&settling->fences);
}
