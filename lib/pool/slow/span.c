// SPDX-License-Identifier: MIT
#include "pool/slow/span.h"

#include "pool/arena.h"

#define BORROW_CANDIDATES 32
#define RECENT_BORDERS 256

/* A stream that starts in a gap this many times its request leaves half to its neighbour. */
#define ROOMY 8

struct search {
	const struct heap *heap;
	size_t size;
	size_t asked; /* in an exact pool, else 0 */
	enum reach reach;
	struct span best;
	size_t best_run;
};

bool block_in_reach(const struct block *block, const struct lane *own, enum reach reach)
{
	struct fence fence = block_fence(block);

	if (block_heap(block)->timeline == own->timeline)
		return true;
	if (reach == REACH_OWN || !lane_may_lend(block_heap(block)->lane, own))
		return false;
	return fence_passed(fence) ||
	       (reach == REACH_WAIT && timeline_may_cover(fence.timeline, fence.seq));
}

static bool usable(const struct search *search, const struct block *block)
{
	if (!block || block->state != BLOCK_FREE)
		return false;
	if (search->asked && region_of(block)->asked != search->asked)
		return false;
	if (block_is_vacant(block))
		return region_of(block)->page_size == arena_page_size(search->heap->arena);
	return block_in_reach(block, search->heap->lane, search->reach);
}

/* Among equals the shortest run wins, which is best fit. */
static void consider(struct search *search, struct span span, size_t run)
{
	if (!search->best.first || span.vacant < search->best.vacant ||
	    (span.vacant == search->best.vacant && run < search->best_run)) {
		search->best = span;
		search->best_run = run;
	}
}

/* Half of what is left comes along, so that neither stream has to come back soon. */
static void consider_block(struct search *search, struct block *block)
{
	size_t rest = block->size - search->size;
	size_t extra = rest <= search->size ? rest : round_down(rest / 2, BLOCK_ALIGN);

	consider(search, (struct span){ block, block->addr, block->addr + search->size + extra, 0 },
		 block->size);
}

static void search_heap(struct search *search, const struct heap *heap)
{
	size_t left = search->reach == REACH_WAIT ? SIZE_MAX : BORROW_CANDIDATES;
	struct block *block;

	heap_for_each(block, heap, search->size) {
		if (block->size >= search->size && usable(search, block)) {
			consider_block(search, block);
			return;
		}
		if (!left--)
			return;
	}
}

/* Consider the request at @start, in the run that begins with @block. */
static void consider_place(struct search *search, struct block *block, uintptr_t start, size_t run)
{
	struct span span = { .start = start, .end = start + search->size };

	while (block_end(block) <= start)
		block = block_after(block);
	span.first = block;
	for (; block && block->addr < span.end; block = block_after(block)) {
		const struct region *region;

		if (!block_is_vacant(block))
			continue;
		region = region_of(block);
		if (span.start > block->addr)
			span.start = region_round_down(region, span.start);
		if (span.end < block_end(block))
			span.end = region_round_up(region, span.end);
		span.vacant +=
			min_u64(block_end(block), span.end) - max_u64(block->addr, span.start);
	}
	consider(search, span, run);
}

/* Streams that grew in turn from one edge would interleave, and their blocks never coalesce. */
static uintptr_t run_start(const struct search *search, const struct block *first)
{
	const struct block *left = first->prev->state == BLOCK_BORDER ? first->prev->prev : NULL;
	size_t page_size = arena_page_size(search->heap->arena);

	if (block_is_vacant(first) && left && block_heap(left) != search->heap &&
	    first->size / ROOMY > search->size + page_size)
		return first->addr + round_down(first->size / 2, page_size);
	return first->addr;
}

/* Only a run's ends are tried: there the request shares a page with a live block. */
static void search_run(struct search *search, struct block *first)
{
	struct block *last = first;
	size_t run;

	while (usable(search, block_after(last)))
		last = block_after(last);
	run = block_end(last) - first->addr;
	if (run < search->size)
		return;
	consider_place(search, first, run_start(search, first), run);
	if (!block_is_vacant(last))
		consider_place(search, first, block_end(last) - search->size, run);
}

/* Free blocks of one heap have coalesced, so a run of several must cross a border. */
static void search_borders(struct search *search)
{
	const struct arena *arena = search->heap->arena;
	bool bounded = search->reach <= REACH_RECENT && account_has_sleepers(arena->pool->account);
	size_t seen = 0;

	for (struct block *b = arena->borders; b; b = b->peer_next) {
		if (bounded && ++seen > RECENT_BORDERS && search->best.first)
			return;
		if (!usable(search, b->prev)) {
			if (usable(search, b->next))
				search_run(search, b->next);
		} else if (b->prev->prev->state != BLOCK_BORDER) {
			search_run(search, b->prev); /* else the border before it finds the run */
		}
	}
}

static void search_lanes(struct search *search)
{
	const struct heap *heap = search->heap;
	const struct pool *pool = heap->arena->pool;
	const struct timeline *timeline;
	const struct lane *lane;

	/* heap_find() has tried the request's own heap, if not to the last block. */
	if (search->reach == REACH_WAIT || pool->plain)
		search_heap(search, heap);
	if (search->reach == REACH_RECENT) {
		account_for_each_awake(timeline, pool->account) {
			lane = lane_find(pool, timeline);
			if (lane && lane != heap->lane)
				search_heap(search, &lane->heaps[heap->arena->kind]);
		}
	} else if (search->reach != REACH_OWN) {
		list_for_each(lane, &pool->lanes, link)
			if (lane != heap->lane)
				search_heap(search, &lane->heaps[heap->arena->kind]);
	}
}

bool span_find(const struct heap *heap, size_t size, enum reach reach, struct span *span)
{
	struct search search = { .heap = heap, .size = size, .reach = reach };

	assert_lanes_locked(heap->arena->pool->account);
	search_lanes(&search);
	if (!search.best.first)
		search_borders(&search);
	*span = search.best;
	return span->first;
}

bool span_find_exact(const struct heap *heap, size_t asked, enum reach reach, struct span *span)
{
	struct search search = {
		.heap = heap, .size = round_up(asked, BLOCK_ALIGN), .asked = asked, .reach = reach
	};

	search_lanes(&search);
	*span = search.best;
	return span->first;
}
