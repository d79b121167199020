// SPDX-License-Identifier: MIT
#include "pool/slow/search.h"

#include "pool/pending.h"
#include "pool/reclaim.h"
#include "sys/observer.h"
#include "sys/settings.h"

/*
 * Idle pinned memory beyond this, and beyond what is in use, goes back before more is pinned for a
 * large block. Were it so for small ones too, the two arenas would take turns to unpin each other.
 */
#define IDLE_PINNED (256 * MIB)

static struct account *account_of(const struct slow_alloc *alloc)
{
	return alloc->lane->pool->account;
}

static int take_from_own_heap(struct slow_alloc *alloc, enum arena_kind kind)
{
	struct block *block;
	int err;

	if (alloc->lane->pool->exact)
		return -ENOSPC;
	lanes_lock_all(account_of(alloc));
	block = heap_find(&alloc->lane->heaps[kind], alloc->size);
	err = block ? slow_alloc_finish(alloc, block) : -ENOSPC;
	lanes_unlock_all(account_of(alloc));
	return err;
}

/* Suspended blocks take no room. */
static uint64_t used_bytes(struct account *account)
{
	uint64_t used;

	lanes_lock_all(account);
	used = account_used(account);
	lanes_unlock_all(account);
	return excess(used, account->absent.bytes);
}

/* Whether the limit would hold the request beside the live blocks, were all else given back. */
static bool could_fit(const struct slow_alloc *alloc, uint64_t overflow)
{
	struct account *account = account_of(alloc);

	return used_bytes(account) + alloc->size <=
	       min_u64(max_u64(memory_pool_limit(account->memory), account->memory->reserved),
		       MAX_BLOCK) +
		       overflow;
}

/* A capturing stream cannot wait for work outside its graph, and pinned memory has no stream. */
static enum reach widest_reach(const struct slow_alloc *alloc)
{
	return alloc->capturing || !account_of(alloc)->dev ? REACH_PASSED : REACH_WAIT;
}

static void shed_idle_pinned(struct account *account)
{
	uint64_t used = used_bytes(account);

	if (excess(account->memory->reserved, used) > max_u64(used, IDLE_PINNED))
		reclaim(account, 0, 0);
}

/*
 * A free's event may be recorded long after it, so waiting for it waits for that stream's later
 * work too. Hence fences that have passed, and growth, come first.
 */
static int take_without_waiting(struct slow_alloc *alloc, enum arena_kind kind)
{
	struct account *account = account_of(alloc);
	int err;

	account_collect(account, alloc->lane);
	err = take_from_own_heap(alloc, kind);
	if (err != -ENOSPC)
		return err;
	if (!account->dev && kind == ARENA_LARGE)
		shed_idle_pinned(account);
	else if (account->dev && account_contended(account))
		err = attempt_alloc(alloc, kind, REACH_OWN);
	if (err != -ENOSPC)
		return err;
	lanes_poll_recent(account, alloc->lane, alloc->size);
	return attempt_alloc(alloc, kind, REACH_RECENT);
}

static int take_behind_fences(struct slow_alloc *alloc, enum arena_kind kind)
{
	enum reach reach = widest_reach(alloc);

	for (;;) {
		int err = attempt_alloc(alloc, kind, reach);

		if (err != -ENOSPC || reach != REACH_WAIT)
			return err;
		err = pending_absorb(alloc);
		if (err)
			return err;
	}
}

/* Make room for the request out of idle memory that cannot move to it, or wait for some. */
static bool make_room(struct slow_alloc *alloc, enum arena_kind kind, struct memory_wait *wait)
{
	struct account *account = account_of(alloc);
	size_t step = arena_page_size(&alloc->lane->pool->arenas[kind]);
	uint64_t lacking = excess(round_up(alloc->size, step), memory_room(account->memory, 0));
	uint64_t keep = excess(account->memory->reserved, max_u64(lacking, step));
	unsigned int flags = kind == ARENA_OVERFLOW ? RECLAIM_OVERFLOW : 0;

	return reclaim(account, keep, flags) ||
	       (!alloc->impatient && memory_wait(account, wait, keep, flags));
}

static bool may_overflow(const struct slow_alloc *alloc)
{
	const struct pool *pool = alloc->lane->pool;

	return settings.overflow && !alloc->impatient && !pool->plain &&
	       pool->account->dev->info.host_pages;
}

static int take_within_limit(struct slow_alloc *alloc)
{
	enum arena_kind kind = arena_for(alloc->lane->pool, alloc->size);
	struct memory_wait wait = { 0 };
	int err;

	do {
		err = take_without_waiting(alloc, kind);
		if (err == -ENOSPC) {
			lanes_poll(account_of(alloc), alloc->lane);
			err = take_behind_fences(alloc, kind);
		}
		/* Host pages that are there already are better than holding up the caller. */
		if (err == -ENOSPC)
			err = take_from_own_heap(alloc, ARENA_OVERFLOW);
	} while (err == -ENOSPC && make_room(alloc, kind, &wait));
	memory_wait_free(&wait);

	/* What is left is parts of pages, and the other arena's may do. */
	if (err == -ENOSPC)
		err = attempt_alloc(alloc, kind == ARENA_SMALL ? ARENA_LARGE : ARENA_SMALL,
				    widest_reach(alloc));
	return err;
}

/* The pool's own idle memory has gone back by now, so all of the request must be new. */
static int take_from_neighbours(struct slow_alloc *alloc)
{
	struct account *account = account_of(alloc);
	size_t step = arena_page_size(
		&alloc->lane->pool->arenas[arena_for(alloc->lane->pool, alloc->size)]);
	uint64_t size = round_up(alloc->size, account->dev ? step : SMALL_PAGE);
	bool worth_trying;

	if (alloc->impatient ||
	    size > excess(memory_pool_limit(account->memory), account->memory->reserved))
		return -ENOSPC;
	account_unlock(account);
	worth_trying = neighbours.make_room(account->dev, size);
	account_lock(account);
	if (!worth_trying)
		return -ENOSPC;
	alloc->refused = alloc->over_budget = false;
	return take_within_limit(alloc);
}

static int take_from_overflow(struct slow_alloc *alloc)
{
	struct memory_wait wait = { 0 };
	int err;

	do {
		account_collect(account_of(alloc), alloc->lane);
		lanes_poll(account_of(alloc), alloc->lane);
		err = take_behind_fences(alloc, ARENA_OVERFLOW);
	} while (err == -ENOSPC && make_room(alloc, ARENA_OVERFLOW, &wait));
	memory_wait_free(&wait);
	return err;
}

/* With more room than this, evicting would not help, so there is no reason to be impatient. */
static bool is_near_limit(const struct slow_alloc *alloc)
{
	struct account *account = account_of(alloc);

	return used_bytes(account) + 2 * alloc->size + 4 * account->memory->page_size >
	       account->memory->reserved + memory_room(account->memory, 0);
}

int search_for_room(struct slow_alloc *alloc)
{
	int err = take_from_own_heap(alloc, arena_for(alloc->lane->pool, alloc->size));

	alloc->impatient = alloc->impatient && err == -ENOSPC && is_near_limit(alloc);
	if (err == -ENOSPC && could_fit(alloc, account_of(alloc)->memory->overflow))
		err = take_within_limit(alloc);
	if (err == -ENOSPC)
		err = take_from_neighbours(alloc);
	if (err == -ENOSPC && may_overflow(alloc) && could_fit(alloc, settings.overflow))
		err = take_from_overflow(alloc);
	return err;
}
