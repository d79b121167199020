// SPDX-License-Identifier: MIT
#include "pool/addrmap.h"

#include <pthread.h>

#include "gc/timeline.h"
#include "pool/heap.h"

struct addrmap_granule *_Atomic addrmap_root[ADDRMAP_FANOUT];

static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;

/* Put zeroed memory into @slot if it is empty. */
#define node_ensure(slot, count)                                              \
	({                                                                    \
		pthread_mutex_lock(&growing);                                 \
		if (!*(slot))                                                 \
			*(slot) = metadata_alloc((count) * sizeof(**(slot))); \
		pthread_mutex_unlock(&growing);                               \
		*(slot) ? 0 : fail_no_memory();                               \
	})

/* In bytes, since a range may start anywhere in a granule, and go in other pieces than it came. */
static void coverage_add(uintptr_t addr, size_t size, int sign)
{
	for (uintptr_t end = addr + size, next; addr < end; addr = next) {
		next = min_u64(round_down(addr, LARGE_BLOCK) + LARGE_BLOCK, end);
		addrmap_covered(addr)->covered += sign * (int)(next - addr);
	}
}

int addrmap_cover(uintptr_t addr, size_t size)
{
	size_t last = (addr + size - 1) >> (LARGE_SHIFT + ADDRMAP_BITS);

	if (last >= ADDRMAP_FANOUT)
		return fail(-ERANGE, "the address %p has more than 48 bits", (void *)addr);
	for (size_t i = addr >> (LARGE_SHIFT + ADDRMAP_BITS); i <= last; i++)
		if (node_ensure(&addrmap_root[i], ADDRMAP_FANOUT))
			return -ENOMEM;
	coverage_add(addr, size, 1);
	return 0;
}

void addrmap_uncover(uintptr_t addr, size_t size)
{
	coverage_add(addr, size, -1);
}

int addrmap_prepare(uintptr_t addr, size_t size)
{
	return size >= LARGE_BLOCK ? 0 : node_ensure(&addrmap_covered(addr)->small, 1);
}

enum verdict {
	HOLDS, /* and the block is now locked */
	ENDS_BEFORE,
	UNRELATED,
};

static enum verdict examine(struct block *block, uintptr_t addr)
{
	const struct heap *heap = block ? block_heap(block) : NULL;
	enum verdict verdict = UNRELATED;

	if (!heap || !heap->timeline)
		return UNRELATED;
	spin_lock(&heap->timeline->lock);
	if (block_heap(block) == heap && block->state == BLOCK_LIVE && block->addr <= addr) {
		if (addr < block_end(block))
			return HOLDS;
		/* Its record may have been reused for a block far away, which proves nothing. */
		verdict = block->size >= LARGE_BLOCK ? ENDS_BEFORE : UNRELATED;
	}
	spin_unlock(&heap->timeline->lock);
	return verdict;
}

static struct addrmap_granule *covered_granule(uintptr_t addr)
{
	struct addrmap_granule *granule = addrmap_granule(addr);

	return granule && granule->covered ? granule : NULL;
}

/* The nearest small block that starts less than 1 MiB before @addr. */
static struct block *nearest_small(uintptr_t addr)
{
	for (uintptr_t at = round_down(addr, BLOCK_ALIGN); addr - at < LARGE_BLOCK;) {
		struct addrmap_granule *granule = covered_granule(at);
		struct block *_Atomic *entry = granule ? addrmap_small_entry(granule, at) : NULL;
		struct block *block = entry ? *entry : NULL;

		if (block || !granule)
			return block;
		at = (entry ? at : round_down(at, LARGE_BLOCK)) - BLOCK_ALIGN;
	}
	return NULL;
}

struct block *addrmap_lock(uintptr_t addr)
{
	struct block *_Atomic *entry = addrmap_lookup(addr);
	struct block *block = entry ? *entry : NULL;
	const struct addrmap_granule *granule;

	if (examine(block, addr) == HOLDS)
		return block;
	block = nearest_small(addr);
	if (examine(block, addr) == HOLDS)
		return block;

	/* Large blocks between the start of the one that holds @addr and @addr cannot exist. */
	for (uintptr_t at = addr; (granule = covered_granule(at)); at -= LARGE_BLOCK) {
		enum verdict verdict;

		block = granule->large;
		verdict = examine(block, addr);
		if (verdict == HOLDS)
			return block;
		if (verdict == ENDS_BEFORE && granule->large == block)
			break;
	}
	return NULL;
}

void addrmap_unlock(struct block *block)
{
	spin_unlock(&block_heap(block)->timeline->lock);
}
