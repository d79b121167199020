// SPDX-License-Identifier: MIT
#include "pool/reclaim.h"

#include "pool/absent/absence.h"
#include "pool/pending.h"

#define FIRST_PAUSE_NS (10 * NS_PER_US)
#define LONGEST_PAUSE_NS NS_PER_MS

/* An exact pool sheds when it has made as many regions as it has, and this many more. */
#define SHED_AFTER 64
#define REGION_WEIGHT (4 * MIB) /* a region counts once more for each */

/* The fences after which all of a lane's free blocks are anybody's. */
struct lane_fences {
	struct fence stream, device;
};

static bool lane_has_free_blocks(const struct lane *lane)
{
	for (int kind = 0; kind < ARENAS; kind++)
		if (heap_first(&lane->heaps[kind], BLOCK_ALIGN))
			return true;
	return false;
}

static size_t lane_idle_bytes(const struct lane *lane)
{
	size_t bytes = 0;

	for (int kind = 0; kind < ARENAS; kind++)
		bytes += lane->heaps[kind].bytes;
	return bytes - lane->used;
}

static struct lane_fences lane_fences_locked(const struct lane *lane)
{
	struct timeline *timeline = lane->timeline;
	struct lane_fences fences = { 0 };

	assert_held(&timeline->lock);
	if (!lane_has_free_blocks(lane))
		return fences;
	fences.stream = (struct fence){ timeline, timeline->issued };
	if (timeline->device_seq)
		fences.device = (struct fence){ timeline->gc->all, timeline->device_seq };
	return fences;
}

static struct lane_fences lane_fences(const struct lane *lane)
{
	struct lane_fences fences;

	spin_lock(&lane->timeline->lock);
	fences = lane_fences_locked(lane);
	spin_unlock(&lane->timeline->lock);
	return fences;
}

static void lane_poll(const struct lane *lane, bool urgent)
{
	struct lane_fences fences = lane_fences(lane);

	fence_poll(fences.stream);
	fence_poll(urgent ? fences.device : fence_without_risk(fences.device));
}

void lanes_poll(struct account *account, const struct lane *except)
{
	const struct pool *pool;
	const struct lane *lane;

	pending_poll(account, true);
	account_for_each_lane(pool, lane, account)
		if (!except || lane->timeline != except->timeline)
			lane_poll(lane, true);
}

/* A fence that there is no memory to note is not polled. */
void lanes_poll_recent(struct account *account, const struct lane *except, size_t size)
{
	uint64_t worth = device_fence_worth(account), cached = 0;
	struct fence_set streams = { 0 };
	struct fence device = { 0 };
	struct timeline *timeline;

	lanes_lock_all(account);
	lanes_lock_and_wake_next(account);
	account_for_each_awake(timeline, account) {
		for (const struct lane *lane = timeline->lanes;
		     lane && timeline != except->timeline; lane = lane->next) {
			struct lane_fences fences = lane_fences_locked(lane);

			fence_set_add(&streams, fences.stream);
			if (fences.device.seq && lane->pool == except->pool)
				cached += lane_idle_bytes(lane);
			if (fences.device.seq > device.seq)
				device = fences.device;
		}
	}
	lanes_unlock_all(account);
	fence_set_poll(&streams);
	fence_set_free(&streams);
	if (device.seq && cached < max_u64(size, worth))
		device.seq = min_u64(device.seq, device.timeline->recorded);
	fence_poll(fence_without_risk(device));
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
	struct block bookmark; /* a merge removes borders, perhaps this one and the next */

	lanes_lock_all(account);
	for (struct block *b = arena->borders; b; b = bookmark.peer_next) {
		peers_push(&b->peer_next, &bookmark);
		bookmark.peer_prev = b;
		if (is_free_in_lane(b->prev) && is_free_in_lane(b->next) &&
		    !merge(account, b->next, b->prev))
			merge(account, b->prev, b->next);
		peers_remove(&arena->borders, &bookmark);
	}
	lanes_unlock_all(account);
}

/* What one pass is to give back. */
struct quota {
	uint64_t bytes;
	unsigned int flags;
};

static bool is_idle(const struct block *block, const struct quota *quota)
{
	return block->state == BLOCK_FREE &&
	       (quota->flags & RECLAIM_BUSY || fence_passed(block_fence(block)));
}

static struct block *hold_idle_pages(struct heap *heap, const struct quota *quota)
{
	struct page_filter filter = { .host = quota->flags & RECLAIM_OVERFLOW, .shared = true };
	size_t most = filter.host && heap->arena->kind == ARENA_OVERFLOW ? SIZE_MAX : quota->bytes;
	struct block *block, *run;

	heap_for_each(block, heap, SMALL_PAGE) {
		run = most && is_idle(block, quota) ? pages_hold_idle(block, filter, most) : NULL;
		if (run || !most)
			return run;
	}
	return NULL;
}

static struct block *hold_idle_region(struct arena_region *region, const struct quota *quota)
{
	struct block *block = arena_region_sole_block(region);

	if (!block || !quota->bytes || !is_idle(block, quota))
		return NULL;
	return heap_hold(block, block->addr, block_end(block), &block_pool(block)->account->spares);
}

/* Retire one run of @heap's pages, or else the plain @region. False if there is none to. */
static bool retire_idle(struct account *account, struct heap *heap, struct arena_region *region,
			struct quota *quota)
{
	struct list prepared = LIST_INIT(prepared);
	struct block *block = NULL;

	if (!spares_stock(&account->spares, 2) && !retirements_prepare(&prepared, 1)) {
		lanes_lock_all(account);
		block = heap ? hold_idle_pages(heap, quota) : hold_idle_region(region, quota);
		if (block)
			retire(&prepared, block);
		lanes_unlock_all(account);
	}
	retirements_free(&prepared);
	/* Overflow pages may be the host's, and then make no room on the device. */
	if (block &&
	    !(quota->flags & RECLAIM_OVERFLOW && block_heap(block)->arena->kind == ARENA_OVERFLOW))
		quota->bytes = excess(quota->bytes, block->size);
	return block;
}

static void retire_arena(struct arena *arena, struct quota *quota)
{
	struct pool *pool = arena->pool;
	struct arena_region *region;
	struct lane *lane;

	if (list_empty(&arena->regions))
		return;
	gather(arena);
	if (!pool->plain) {
		list_for_each(lane, &pool->lanes, link)
			while (retire_idle(pool->account, &lane->heaps[arena->kind], NULL, quota))
				;
	} else if (!(quota->flags & RECLAIM_PAGES_ONLY) &&
		   arena_region_may_be_freed(pool->account)) {
		list_for_each(region, &arena->regions, link)
			retire_idle(pool->account, NULL, region, quota);
	}
}

/* Give back the address space of paged regions that have no pages. */
static void release_space(struct arena *arena)
{
	struct account *account = arena->pool->account;
	struct arena_region *region, *next;

	list_for_each_safe(region, next, &arena->regions, link) {
		struct block *block;

		lanes_lock_all(account);
		block = arena_region_sole_block(region);
		block = block && block_is_vacant(block) ? block : NULL;
		lanes_unlock_all(account);
		if (block) {
			heap_hold(block, block->addr, block_end(block), &account->spares);
			arena_region_destroy(region);
		}
	}
}

static void reclaim_pool(struct pool *pool, struct quota *quota)
{
	for (int kind = ARENAS; kind-- && !pool->captured;) {
		retire_arena(&pool->arenas[kind], quota);
		retired_collect(pool->account);
		if (quota->flags & RECLAIM_OVERFLOW)
			release_space(&pool->arenas[kind]);
	}
}

bool reclaim(struct account *account, uint64_t keep, unsigned int flags)
{
	uint64_t before = account->memory->reserved + account->memory->overflow;
	struct quota quota = { .flags = flags };
	struct pool *pool;

	lanes_poll(account, NULL);
	/* A page that moved is released only once its old address is unmapped too. */
	pending_collect(account, NULL);
	quota.bytes = excess(account->memory->reserved, keep);
	list_for_each(pool, &account->pools, link)
		reclaim_pool(pool, &quota);
	return account->memory->reserved + account->memory->overflow < before;
}

static void pool_shed(struct pool *pool)
{
	const struct lane *lane;

	list_for_each(lane, &pool->lanes, link)
		lane_poll(lane, pool->exact);
	reclaim_pool(pool, &(struct quota){ UINT64_MAX, RECLAIM_OVERFLOW });
}

void pool_shed_before_growth(struct pool *pool, size_t size)
{
	pool->allowance = excess(pool->allowance, 1 + size / REGION_WEIGHT);
	if (pool->allowance)
		return;
	pool_shed(pool);
	pool->allowance = pool->regions + SHED_AFTER;
}

static void pool_drain(struct pool *pool)
{
	if (pool->account->absent.pages)
		absences_tidy(pool->account);
	pool_shed(pool);
	if (!pool->regions)
		pool->state = POOL_UNUSED;
}

void account_collect(struct account *account, struct lane *taker)
{
	struct pool *pool;
	struct lane *lane;

	assert_account_locked(account);
	list_for_each(pool, &account->pools, link) {
		if (pool->state == POOL_CLOSING && !fence_poll(pool->closed)) {
			pool->state = POOL_DRAINING;
			pool->captured = false;
			list_for_each(lane, &pool->lanes, link)
				lane->keeper = 0;
			timeline_pass(pool->lifetime);
		}
	}
	pending_collect(account, taker);
	list_for_each(pool, &account->pools, link)
		if (pool->state == POOL_DRAINING)
			pool_drain(pool);
}

/* A fence that there is no memory to note is not waited for. */
static void memory_wait_begin(struct account *account, struct memory_wait *wait)
{
	const struct pool *pool;
	const struct claims *claims;
	const struct lane *lane;

	pending_fences(account, &wait->fences);
	list_for_each(pool, &account->pools, link)
		if (pool->state == POOL_CLOSING)
			fence_set_add(&wait->fences, pool->closed);
	list_for_each(claims, &account->pending, link)
		fence_set_add(&wait->fences, block_fence(claims->block));
	account_for_each_lane(pool, lane, account) {
		struct lane_fences fences = lane_fences(lane);

		fence_set_add(&wait->fences, fences.stream);
		fence_set_add(&wait->fences, fences.device);
	}
}

/* It polls, since waiting on one event might pick the one stream that is stalled. */
bool memory_wait(struct account *account, struct memory_wait *wait, uint64_t keep,
		 unsigned int flags)
{
	if (!wait->waiting) {
		if (++wait->rounds > 2)
			return false;
		/* A busy stream renews its free blocks' fences for ever, so take them from it. */
		if (wait->rounds == 2)
			reclaim(account, keep, flags | RECLAIM_BUSY);
		wait->pause_ns = FIRST_PAUSE_NS;
		memory_wait_begin(account, wait);
	}
	wait->waiting = fence_set_poll(&wait->fences) || pending_has_refs(account);
	if (wait->waiting) {
		account_unlock(account);
		sleep_ns(wait->pause_ns);
		account_lock(account);
		wait->pause_ns = min_u64(2 * wait->pause_ns, LONGEST_PAUSE_NS);
	}
	return true;
}

void memory_wait_free(struct memory_wait *wait)
{
	fence_set_free(&wait->fences);
}

void account_trim(struct account *account, uint64_t keep)
{
	struct memory_wait wait = { 0 };

	account->kept = min_u64(account->kept, keep);
	do {
		account_collect(account, NULL);
		reclaim(account, keep, RECLAIM_OVERFLOW);
	} while ((account->memory->reserved > keep || account->memory->overflow ||
		  account->absent.pages) &&
		 memory_wait(account, &wait, keep, RECLAIM_OVERFLOW));
	memory_wait_free(&wait);
}
