/* SPDX-License-Identifier: MIT */
/*
 * What has been worked out about a return address, a file or an instruction, by a hash of it.
 *
 * An entry is one word: the top of the hash, and a value that is not 0. So a lookup needs no lock.
 * The table has a fixed size, and is emptied when it is half full.
 */
#ifndef CUMOOR_PLACE_CACHE_H
#define CUMOOR_PLACE_CACHE_H

#include <stdatomic.h>

#include "sys/util.h"

#define CACHE_SLOTS (1U << 15)
#define CACHE_VALUE_BITS 20
#define CACHE_VALUE_MASK ((1U << CACHE_VALUE_BITS) - 1)

/* What a hash starts from, so that the kinds of entry stay apart. */
#define KEY_OF_ADDRESS 0x243f6a8885a308d3ULL
#define KEY_OF_TRAIL 0x13198a2e03707344ULL
#define KEY_OF_FILE 0xa4093822299f31d0ULL
#define KEY_OF_INSTRUCTION 0x082efa98ec4e6c89ULL

extern _Atomic uint64_t cache_entries[CACHE_SLOTS];

static inline uint64_t key_add(uint64_t key, uint64_t word)
{
	unsigned __int128 product = (unsigned __int128)(key ^ word) * 0x9e3779b97f4a7c15ULL;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/*
 * The slot that has @key, or else the empty one where it would go. Acquire pairs with the store in
 * cache_put(), so whoever finds a place's number also sees its name.
 */
static inline _Atomic uint64_t *cache_slot(uint64_t key, uint64_t *entry)
{
	for (uint64_t i = key;; i++) {
		_Atomic uint64_t *slot = &cache_entries[i % CACHE_SLOTS];

		*entry = atomic_load_explicit(slot, memory_order_acquire);
		if (likely(!((*entry ^ key) >> CACHE_VALUE_BITS)) || !*entry)
			return slot;
	}
}

/* 0 if there is none. */
static inline uint32_t cache_get(uint64_t key)
{
	uint64_t entry;

	cache_slot(key, &entry);
	return entry & CACHE_VALUE_MASK;
}

/* Returns @value. */
uint32_t cache_put(uint64_t key, uint32_t value);

void cache_clear(void);

#endif
