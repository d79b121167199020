/* SPDX-License-Identifier: MIT */
/*
 * From an address to its live block, for every pool of the process, with no lock and no hashing.
 *
 * It is a radix tree over 1 MiB granules. At most one large block can start in a granule; small
 * ones have a table with an entry for every 256 bytes. Nodes are never freed. An entry is written
 * under its block's lock, and a reader confirms what it found under that lock.
 */
#ifndef CUMOOR_POOL_ADDRMAP_H
#define CUMOOR_POOL_ADDRMAP_H

#include "pool/block.h"

#define ADDRMAP_BITS 14 /* for each of two levels, which covers 48-bit addresses */
#define ADDRMAP_FANOUT ((size_t)1 << ADDRMAP_BITS)
#define ADDRMAP_SMALL_ENTRIES (LARGE_BLOCK / BLOCK_ALIGN)

struct addrmap_table {
	struct block *_Atomic entries[ADDRMAP_SMALL_ENTRIES];
};

struct addrmap_granule {
	struct block *_Atomic large;
	struct addrmap_table *_Atomic small;
	atomic_uint covered; /* how many of its bytes pools have mapped */
};

extern struct addrmap_granule *_Atomic addrmap_root[ADDRMAP_FANOUT];

static always_inline struct addrmap_granule *addrmap_granule(uintptr_t addr)
{
	size_t index = addr >> LARGE_SHIFT;
	struct addrmap_granule *node;

	if (unlikely(index >> ADDRMAP_BITS >= ADDRMAP_FANOUT))
		return NULL;
	node = addrmap_root[index >> ADDRMAP_BITS];
	return node ? &node[index % ADDRMAP_FANOUT] : NULL;
}

/* The same, for an address that is known to be covered. */
static always_inline struct addrmap_granule *addrmap_covered(uintptr_t addr)
{
	size_t index = addr >> LARGE_SHIFT;

	return &addrmap_root[index >> ADDRMAP_BITS][index % ADDRMAP_FANOUT];
}

static always_inline struct block *_Atomic *addrmap_small_entry(struct addrmap_granule *granule,
								uintptr_t addr)
{
	struct addrmap_table *table = granule->small;

	return table ? &table->entries[addr % LARGE_BLOCK / BLOCK_ALIGN] : NULL;
}

/* The entry for a block at a covered address. NULL if addrmap_prepare() is needed first. */
static always_inline struct block *_Atomic *addrmap_entry(uintptr_t addr, size_t size)
{
	struct addrmap_granule *granule = addrmap_covered(addr);

	return size >= LARGE_BLOCK ? &granule->large : addrmap_small_entry(granule, addr);
}

/* The entry that a live block starting at @addr would be in. It may be NULL, or hold another. */
static always_inline struct block *_Atomic *addrmap_lookup(uintptr_t addr)
{
	struct addrmap_granule *granule = addrmap_granule(addr);
	struct block *_Atomic *small;

	if (unlikely(!granule))
		return NULL;
	small = addrmap_small_entry(granule, addr);
	return small && *small ? small : &granule->large;
}

static always_inline void addrmap_set(struct block *_Atomic *entry, struct block *block)
{
	atomic_store_explicit(entry, block, memory_order_release);
}

int addrmap_cover(uintptr_t addr, size_t size);
void addrmap_uncover(uintptr_t addr, size_t size);
int addrmap_prepare(uintptr_t addr, size_t size);

/* The live block that holds @addr, with its heap locked; or NULL. */
struct block *addrmap_lock(uintptr_t addr);
void addrmap_unlock(struct block *block);

#endif
