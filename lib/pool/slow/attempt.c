// SPDX-License-Identifier: MIT
#include "pool/slow/attempt.h"

#include "memory/pinned.h"
#include "pool/arena.h"
#include "pool/lane.h"
#include "pool/pending.h"
#include "pool/reclaim.h"
#include "sys/containers/array.h"
#include "sys/settings.h"

struct blocks {
	struct block **items;
	size_t count, room;
};

/* What an attempt has taken so far, all of which it can put back. */
struct attempt {
	struct slow_alloc *alloc;
	struct account *account;
	struct heap *heap;
	enum reach reach;
	struct span span;
	size_t page_size;
	struct blocks pieces; /* the span, held */
	struct blocks donors; /* idle pages that move, held */
	size_t donated;
	struct page **pages; /* for the vacant pieces, in order */
	size_t page_count;
	struct fence_set waits;
	uint64_t seq; /* on the allocation's timeline, after which the memory is nobody else's */
};

int slow_alloc_finish(const struct slow_alloc *alloc, struct block *block)
{
	return alloc->ptr ? lane_take(block, alloc->asked, alloc->place, alloc->ptr) : 0;
}

/* Get ready to hold one more block, so that holding it cannot fail. */
static int prepare_to_hold(struct attempt *attempt, struct blocks *blocks)
{
	size_t held = attempt->pieces.count + attempt->donors.count + 1;

	if (array_grow_bytes(&blocks->items, &blocks->room, blocks->count,
			     sizeof(struct block *)) ||
	    spares_stock(&attempt->account->spares, 2 * held + 2))
		return -ENOMEM;
	return fence_set_reserve(&attempt->waits, 1);
}

static void note_held(struct attempt *attempt, struct blocks *blocks, struct block *block)
{
	blocks->items[blocks->count++] = block;
	if (block_heap(block)->timeline == attempt->heap->timeline)
		attempt->seq = max_u64(attempt->seq, block->seq);
	else
		fence_set_add(&attempt->waits, block_fence(block));
}

static int hold_span(struct attempt *attempt)
{
	const struct span *span = &attempt->span;

	for (struct block *block = span->first;; block = block_after(block)) {
		int err = prepare_to_hold(attempt, &attempt->pieces);

		if (err)
			return err;
		block = heap_hold(block, max_u64(block->addr, span->start),
				  min_u64(block_end(block), span->end), &attempt->account->spares);
		note_held(attempt, &attempt->pieces, block);
		/* The lane may have more to lend. */
		if (!block_is_vacant(block))
			lanes_lock_and_wake(attempt->account, block_heap(block)->timeline);
		if (block_end(block) == span->end)
			return 0;
	}
}

static int hold_donors_in(struct attempt *attempt, struct heap *heap, enum reach reach,
			  size_t wanted)
{
	struct page_filter filter = { .host = attempt->heap->arena->kind == ARENA_OVERFLOW };
	struct block *block = heap_first(heap, attempt->page_size);

	while (block && attempt->donated < wanted) {
		struct block *next = heap_next(heap, block), *donor = NULL;
		int err = prepare_to_hold(attempt, &attempt->donors);

		if (err)
			return err;
		if (block_in_reach(block, attempt->heap->lane, reach) &&
		    region_of(block)->page_size == attempt->page_size)
			donor = pages_hold_idle(block, filter, wanted - attempt->donated);
		if (donor) {
			note_held(attempt, &attempt->donors, donor);
			attempt->donated += donor->size;
		}
		/* What is left below a page that may not move can have more. */
		block = donor && donor->prev->state == BLOCK_FREE &&
					donor->prev->size >= attempt->page_size
				? heap_first(heap, attempt->page_size)
				: next;
	}
	return 0;
}

static int hold_donors(struct attempt *attempt, enum reach reach, size_t wanted)
{
	struct pool *pool;
	struct lane *lane;
	int err = 0;

	account_for_each_lane(pool, lane, attempt->account) {
		if (pool->plain || pool->fixed || pool->captured)
			continue;
		for (int kind = ARENAS; kind-- && !err;)
			err = hold_donors_in(attempt, &lane->heaps[kind], reach, wanted);
	}
	return err;
}

static int find_donors(struct attempt *attempt, size_t wanted)
{
	int err;

	lanes_lock_all(attempt->account);
	err = hold_donors(attempt, REACH_PASSED, wanted);
	if (!err && attempt->reach == REACH_WAIT)
		err = hold_donors(attempt, REACH_WAIT, wanted);
	lanes_unlock_all(attempt->account);
	return err;
}

/* The system's refusal is no failure yet: there may be idle memory to give back first. */
static int note_refusal(struct slow_alloc *alloc, int err)
{
	alloc->over_budget |= err == -EDQUOT;
	return err == -ENOMEM || err == -EDQUOT ? -ENOSPC : err;
}

/* Idle pinned memory gives way to it. */
static int create_overflow_page(struct memory *memory, size_t size, struct page **page)
{
	struct account *pinned;
	struct pin pin;
	int err = account_get(NULL, &pinned);

	if (err)
		return err;
	account_lock(pinned);
	do
		err = pinned_charge(pinned->memory, size, &pin);
	while (err && reclaim(pinned, excess(pinned->memory->reserved, size), 0));
	account_unlock(pinned);
	return err ? err : page_create(memory, size, &pin, page);
}

static int create_device_pages(struct attempt *attempt, size_t bytes)
{
	int err = device_pages_create(attempt->account->memory, attempt->page_size,
				      bytes / attempt->page_size, attempt->pages,
				      &attempt->page_count);

	if (err == -ENOMEM)
		attempt->alloc->refused = true;
	return note_refusal(attempt->alloc, err);
}

static int create_overflow_pages(struct attempt *attempt, size_t bytes)
{
	for (; bytes; bytes -= attempt->page_size) {
		int err = create_overflow_page(attempt->account->memory, attempt->page_size,
					       &attempt->pages[attempt->page_count]);

		if (err)
			return note_refusal(attempt->alloc, err);
		attempt->page_count++;
	}
	return 0;
}

/* How much of @lacking must be host pages, or -ENOSPC if that is more than is allowed. */
static int host_share(const struct attempt *attempt, size_t lacking, size_t *host)
{
	struct account *account = attempt->account;
	bool overflow = attempt->heap->arena->kind == ARENA_OVERFLOW;
	uint64_t room = overflow && attempt->alloc->refused ? 0 : memory_room(account->memory, 0);

	*host = excess(lacking, round_down(room, attempt->page_size));
	return *host > (overflow ? excess(settings.overflow, account->memory->overflow) : 0)
		       ? -ENOSPC
		       : 0;
}

/* With room to spare the pool just grows. Idle pages move only for what does not fit so. */
static int choose_sources(struct attempt *attempt, size_t *host)
{
	struct account *account = attempt->account;
	uint64_t room = attempt->alloc->refused
				? 0
				: memory_room(account->memory, account_headroom(account));
	size_t wanted = excess(attempt->span.vacant, round_down(room, attempt->page_size));
	int err;

	*host = 0;
	if (!wanted)
		return 0;
	err = attempt->reach == REACH_OWN ? -ENOSPC : find_donors(attempt, wanted);
	if (err || attempt->donated == wanted)
		return err;
	/* Only the widest reach may use up the headroom, or a capture, which cannot wait.
	 */
	if (attempt->reach != REACH_WAIT && !attempt->alloc->capturing)
		return -ENOSPC;
	return host_share(attempt, attempt->span.vacant - attempt->donated, host);
}

static int gather_pages(struct attempt *attempt)
{
	size_t host;
	int err = choose_sources(attempt, &host);

	if (err)
		return err;
	attempt->pages = calloc(attempt->span.vacant / attempt->page_size, sizeof(struct page *));
	if (!attempt->pages)
		return fail_no_memory();
	for (size_t i = 0; i < attempt->donors.count; i++) {
		const struct block *donor = attempt->donors.items[i];
		const struct region *region = region_of(donor);

		for (uintptr_t at = donor->addr; at < block_end(donor); at += attempt->page_size) {
			attempt->pages[attempt->page_count] = *page_at(region, at);
			attempt->pages[attempt->page_count++]->references++;
		}
	}
	err = create_device_pages(attempt, attempt->span.vacant - attempt->donated - host);
	return err ? err : create_overflow_pages(attempt, host);
}

static int wait_for_owners(struct attempt *attempt)
{
	struct timeline *timeline = attempt->heap->timeline;
	int err;

	if (!attempt->waits.count)
		return 0;
	err = fence_set_wait_on(&attempt->waits, attempt->account->dev, attempt->alloc->stream);
	if (err)
		return err == -EBUSY ? -ENOSPC : err;
	spin_lock(&timeline->lock);
	err = timeline_fence(timeline, attempt->alloc->stream, &attempt->seq);
	spin_unlock(&timeline->lock);
	return err;
}

static void unmap_pieces(const struct attempt *attempt, size_t count)
{
	while (count--) {
		const struct block *piece = attempt->pieces.items[count];

		if (block_is_vacant(piece))
			pages_unmap(region_of(piece), piece->addr, piece->size);
	}
}

static int map_pieces(struct attempt *attempt)
{
	struct page **pages = attempt->pages;

	for (size_t i = 0; i < attempt->pieces.count; i++) {
		const struct block *piece = attempt->pieces.items[i];
		int err;

		if (!block_is_vacant(piece))
			continue;
		err = pages_map(region_of(piece), piece->addr, piece->size, pages);
		if (err) {
			unmap_pieces(attempt, i);
			return note_refusal(attempt->alloc, err);
		}
		pages += piece->size / attempt->page_size;
	}
	return 0;
}

static void put_back(const struct blocks *blocks)
{
	for (size_t i = 0; i < blocks->count; i++)
		heap_put(block_heap(blocks->items[i]), blocks->items[i], blocks->items[i]->seq);
}

static int commit(struct attempt *attempt, struct list *retirements)
{
	struct block *block = NULL;

	for (size_t i = 0; i < attempt->donors.count; i++)
		retire(retirements, attempt->donors.items[i]);
	attempt->account->pages_moved +=
		attempt->donors.count ? attempt->donated / attempt->page_size : 0;
	if (attempt->span.vacant)
		heap_set_frontier(attempt->heap, attempt->span.end);
	for (size_t i = 0; i < attempt->pieces.count; i++)
		block = account_give(attempt->heap, attempt->pieces.items[i], attempt->seq);
	return slow_alloc_finish(attempt->alloc, block);
}

static void attempt_free(struct attempt *attempt)
{
	free(attempt->pages);
	free(attempt->pieces.items);
	free(attempt->donors.items);
	fence_set_free(&attempt->waits);
}

/* Give the held span its pages and hand it over; or, after @err or a failure here, put it back. */
static int commit_or_put_back(struct attempt *attempt, int err)
{
	struct list retirements = LIST_INIT(retirements);

	if (!err && attempt->span.vacant)
		err = gather_pages(attempt);
	if (!err)
		err = retirements_prepare(&retirements, attempt->donors.count);
	if (!err)
		err = wait_for_owners(attempt);
	if (!err)
		err = map_pieces(attempt);
	while (attempt->page_count)
		page_put(attempt->account->memory, attempt->pages[--attempt->page_count]);

	lanes_lock_all(attempt->account);
	if (err) {
		put_back(&attempt->pieces);
		put_back(&attempt->donors);
	} else {
		err = commit(attempt, &retirements);
	}
	lanes_unlock_all(attempt->account);
	retirements_free(&retirements);
	attempt_free(attempt);
	return err;
}

/* A region is made for more than one block, if there is room. */
static size_t region_size_for(const struct attempt *attempt)
{
	const struct slow_alloc *alloc = attempt->alloc;
	uint64_t room = memory_room(attempt->account->memory, 0);
	size_t least = round_up(alloc->size, SMALL_PAGE);

	if (attempt->heap->arena->pool->exact)
		return region_footprint(alloc->size) > room ? 0 : alloc->asked;
	room = round_down(room, SMALL_PAGE);
	if (least > room)
		return 0;
	return max_u64(least, alloc->refused ? 0 : min_u64(attempt->page_size, room));
}

static int add_plain_region(struct attempt *attempt)
{
	struct block *block;
	struct arena *arena = attempt->heap->arena;
	size_t size;
	int err;

	if (arena->pool->exact)
		pool_shed_before_growth(arena->pool, attempt->alloc->size);
	size = region_size_for(attempt);
	err = size ? arena_region_allocate(arena, size, &block) : -ENOSPC;
	if (err == -ENOMEM)
		attempt->alloc->refused = true;
	if (err)
		return note_refusal(attempt->alloc, err);
	lanes_lock_all(attempt->account);
	err = slow_alloc_finish(attempt->alloc, account_give(attempt->heap, block, 0));
	lanes_unlock_all(attempt->account);
	return err;
}

/* -ENOSPC if the arena has none. */
static int find_and_hold_span(struct attempt *attempt)
{
	const struct slow_alloc *alloc = attempt->alloc;
	bool found;
	int err;

	lanes_lock_all(attempt->account);
	if (alloc->lane->pool->exact)
		found = span_find_exact(attempt->heap, alloc->asked, attempt->reach,
					&attempt->span);
	else
		found = span_find(attempt->heap, alloc->size, attempt->reach, &attempt->span);
	err = found ? hold_span(attempt) : -ENOSPC;
	lanes_unlock_all(attempt->account);
	return err;
}

int attempt_alloc(struct slow_alloc *alloc, enum arena_kind kind, enum reach reach)
{
	struct heap *heap = &alloc->lane->heaps[kind];
	struct attempt attempt = {
		.alloc = alloc,
		.account = heap->arena->pool->account,
		.heap = heap,
		.reach = reach,
		.page_size = arena_page_size(heap->arena),
	};
	int err;

	while ((err = find_and_hold_span(&attempt)) == -ENOSPC) {
		if (heap->arena->pool->plain)
			return add_plain_region(&attempt);
		err = arena_region_reserve(heap->arena, alloc->size);
		if (err)
			return err;
	}
	return commit_or_put_back(&attempt, err);
}
