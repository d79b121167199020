// SPDX-License-Identifier: MIT
#include "place/cache.h"

#include "sys/lock.h"

_Atomic uint64_t cache_entries[CACHE_SLOTS];

static struct mutex lock; /* for writing */
static size_t count;

/* A lookup that runs meanwhile at worst misses. */
static void clear_locked(void)
{
	assert_held(&lock);
	for (size_t i = 0; i < CACHE_SLOTS; i++)
		if (cache_entries[i])
			cache_entries[i] = 0;
	count = 0;
}

void cache_clear(void)
{
	mutex_lock(&lock);
	clear_locked();
	mutex_unlock(&lock);
}

uint32_t cache_put(uint64_t key, uint32_t value)
{
	uint64_t entry;

	invariant(value && value <= CACHE_VALUE_MASK);
	mutex_lock(&lock);
	if (count == CACHE_SLOTS / 2)
		clear_locked();
	*cache_slot(key, &entry) = (key & ~(uint64_t)CACHE_VALUE_MASK) | value;
	count += !entry;
	mutex_unlock(&lock);
	return value;
}
