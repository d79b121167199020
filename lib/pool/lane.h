/* SPDX-License-Identifier: MIT */
/* The warm path: allocating from a lane and freeing into it, with its timeline locked and awake. */
#ifndef CUMOOR_POOL_LANE_H
#define CUMOOR_POOL_LANE_H

#include "memory/addrmap.h"
#include "memory/tag.h"
#include "pool/roster.h"
#include "sys/process.h"

/* What blocks note their birth by. The statistics thread advances it. */
extern _Atomic uint32_t block_clock;

/* Make a free block live. Its heap has a spare record, and the address map has its @entry. */
static always_inline void *lane_commit(struct heap *heap, struct block *block, size_t size,
				       unsigned int place, struct block *_Atomic *entry)
{
	size_t rounded = round_up(size, BLOCK_ALIGN);
	unsigned int tag = tag_current();

	heap_carve(heap, block, rounded);
	block->claims = NULL;
	block->tag = tag;
	block->place = place;
	block->slack = rounded - size;
	/* Relaxed: an age may be a tick off. */
	block->born = atomic_load_explicit(&block_clock, memory_order_relaxed);
	if (!heap->lane->used)
		heap->lane->binding = heap->timeline->bindings;
	heap->lane->used += rounded;
	heap->lane->allocations++;
	addrmap_add(entry, block, block->addr, rounded);
	return (void *)block->addr;
}

/* NULL if this needs the slow path. @size is from 1 to MAX_BLOCK. */
static always_inline void *lane_alloc(struct lane *lane, size_t size, unsigned int place)
{
	size_t rounded = round_up(size, BLOCK_ALIGN);
	struct block *_Atomic *entry;
	struct block *block;
	struct heap *heap;

	if (unlikely(!lane || lane->used + rounded > lane->ceiling))
		return NULL;
	heap = &lane->heaps[arena_for(lane->pool, rounded)];
	block = heap_find(heap, rounded);
	if (unlikely(!block || !heap->spares.count))
		return NULL;
	entry = addrmap_entry(block->addr, rounded);
	return likely(entry) ? lane_commit(heap, block, size, place, entry) : NULL;
}

/* The block is no longer live; the caller frees or holds it. */
static always_inline void lane_uncommit(struct heap *heap, const struct block *block,
					struct block *_Atomic *entry)
{
	addrmap_remove(entry);
	heap->lane->used -= block->size;
	heap->lane->frees++;
}

/*
 * The locked timeline of @s, if it is attached and nothing else needs this call's attention.
 * Captures are looked for under the lock, so that gc_capture_begin() can wait this call out.
 * The flags may be relaxed: a child and the settings have set theirs before any call, and an exit
 * cannot stop a call that is already under way.
 */
static always_inline struct timeline *lock_for_warm_path(struct account *account, cumoor_stream s)
{
	struct timeline *timeline;

	if (unlikely(!account || atomic_load_explicit(&process_flags, memory_order_relaxed)))
		return NULL;
	timeline = gc_lock_attached(account->gc, s);
	if (!timeline)
		return NULL;
	if (unlikely(!timeline->awake)) {
		lanes_wake_slowly(account, timeline);
		if (!timeline->attached)
			goto unlock;
	}
	if (likely(!account->gc->announced))
		return timeline;
unlock:
	spin_unlock(&timeline->lock);
	return NULL;
}

/* With all lanes locked: lane_commit(), after getting what it needs. */
int lane_take(struct block *block, size_t size, unsigned int place, void **ptr);

/* The live block that holds @addr, with its lane locked; or NULL. */
struct block *block_lock_at(uintptr_t addr);

static inline void block_unlock(struct block *block)
{
	spin_unlock(&block_heap(block)->timeline->lock);
}

#endif
