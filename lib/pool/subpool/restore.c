// SPDX-License-Identifier: MIT
/* Making a given range of a graph's sub-pool live again. */

#include "gc/stream.h"
#include "platform/pause.h"
#include "pool/arena.h"
#include "pool/lane.h"
#include "pool/reclaim.h"
#include "sys/process.h"
#include "sys/size.h"

struct target {
	struct pool *pool;
	uintptr_t start, end;
	size_t size;
};

static struct block *block_holding(const struct pool *pool, uintptr_t addr)
{
	const struct arena_region *region;

	for (int kind = 0; kind < ARENAS; kind++)
		list_for_each(region, &pool->arenas[kind].regions, link)
			for (struct block *b = region->first.next; b; b = block_after(b))
				if (addr - b->addr < b->size)
					return b;
	return NULL;
}

/* -EAGAIN if the range is free or freed, but work may still use it. */
static int range_state(const struct target *target, const struct block *block)
{
	int err = 0;

	for (; block && !block_is_vacant(block); block = block_after(block)) {
		if (block->state == BLOCK_LIVE)
			return -EBUSY;
		if (block->state != BLOCK_FREE || !fence_passed(block_fence(block)))
			err = -EAGAIN;
		if (block_end(block) >= target->end)
			return err;
	}
	return -EINVAL;
}

/* Gather the idle blocks from @block on into @lane, and cut the range out of them. */
static int range_take(const struct target *target, struct block *block, struct lane *lane)
{
	struct account *account = target->pool->account;
	struct heap *heap = &lane->heaps[block_heap(block)->arena->kind];
	struct block *before = NULL;
	void *ptr;
	int err;

	for (;; block = block_after(block)) {
		if (spares_stock(&account->spares, 4))
			return -ENOMEM;
		block = heap_hold(block, block->addr, block_end(block), &account->spares);
		block = account_give(heap, block, 0);
		if (block_end(block) >= target->end)
			break;
	}
	if (block->addr < target->start)
		before = heap_hold(block, block->addr, target->start, &account->spares);
	err = lane_take(before ? before->next : block, target->size, NO_PLACE, &ptr);
	if (before)
		heap_put(heap, before, before->seq);
	return err;
}

static int restore_in_account(const struct target *target, struct timeline *timeline)
{
	struct account *account = target->pool->account;
	struct memory_wait wait = { 0 };
	struct block *block;
	struct lane *lane;
	int err = lane_get(target->pool, timeline, &lane);

	if (err)
		return err;
	lane_keep(lane);
	do {
		account_collect(account, NULL);
		lanes_lock_all(account);
		block = block_holding(target->pool, target->start);
		err = range_state(target, block);
		if (!err)
			err = range_take(target, block, lane);
		lanes_unlock_all(account);
	} while (err == -EAGAIN && memory_wait(account, &wait, UINT64_MAX, 0));
	memory_wait_free(&wait);
	return err;
}

static int restore_on(const struct target *target, cumoor_stream s)
{
	struct account *account = target->pool->account;
	struct stream stream;
	int err = stream_open(&stream, account->dev, s);

	if (err)
		return err;
	pause_hold();
	account_lock(account);
	err = restore_in_account(target, stream.timeline);
	account_unlock(account);
	pause_drop();
	stream_close(&stream);
	if (err == -EINVAL || err == -EBUSY || err == -EAGAIN)
		return fail(err == -EINVAL ? err : -EBUSY, "cannot restore %s bytes at %p: %s",
			    COUNT(target->size), (void *)target->start,
			    err == -EINVAL ? "the sub-pool has no such memory"
					   : "a live block or another graph has some of them");
	return err;
}

int cumoor_pool_restore(struct cumoor_pool *handle, void *ptr, size_t size, cumoor_stream s)
{
	struct pool *pool = pool_of(handle);
	uintptr_t start = (uintptr_t)ptr;
	struct target target = { pool, start, start + round_up(size, BLOCK_ALIGN), size };
	int err = pool ? process_check() : fail_no_pool(handle);

	if (err)
		return err;
	if (!pool->captured)
		return fail(-EINVAL, "only a graph's sub-pool keeps what was freed in it");
	if (!size || size > MAX_BLOCK || start % BLOCK_ALIGN)
		return fail(-EINVAL, "%s bytes at %p were never a block", COUNT(size), ptr);
	return restore_on(&target, s);
}
