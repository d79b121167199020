// SPDX-License-Identifier: MIT
#include "pool/lane.h"

#define SPARES_BATCH 64

_Atomic uint32_t block_clock;

int lane_take(struct block *block, size_t size, unsigned int place, void **ptr)
{
	size_t rounded = round_up(size, BLOCK_ALIGN);
	struct heap *heap = block_heap(block);
	struct account *account = block_pool(block)->account;

	if (addrmap_prepare(block->addr, rounded))
		return -ENOMEM;
	if (!heap->spares.count) {
		if (spares_stock(&account->spares, SPARES_BATCH))
			return -ENOMEM;
		spares_move(&heap->spares, &account->spares, SPARES_BATCH);
	}
	lanes_lock_and_wake(account, heap->timeline);
	*ptr = lane_commit(heap, block, size, place, addrmap_entry(block->addr, rounded));
	account_raise_ceiling(account, heap->lane);
	return 0;
}

/* Its record may have become anything by now. */
static bool lock_if_holding(struct block *block, uintptr_t addr)
{
	const struct heap *heap = block_heap(block);

	if (!heap || !heap->timeline)
		return false;
	spin_lock(&heap->timeline->lock);
	lanes_wake(heap->arena->pool->account, heap->timeline);
	if (block_heap(block) == heap && block->state == BLOCK_LIVE &&
	    addr - block->addr < block->size)
		return true;
	spin_unlock(&heap->timeline->lock);
	return false;
}

struct block *block_lock_at(uintptr_t addr)
{
	return addrmap_find(addr, lock_if_holding);
}
