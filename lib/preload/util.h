/* SPDX-License-Identifier: MIT */
/* Small helpers. The layer sees only the library's public header. */
#ifndef CUMOOR_PRELOAD_UTIL_H
#define CUMOOR_PRELOAD_UTIL_H

#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define exported __attribute__((visibility("default")))

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* By how much @a is more than @b, or 0. */
static inline uint64_t excess(uint64_t a, uint64_t b)
{
	return a - smaller(a, b);
}

/* To a multiple of @step, a power of two. A size that would wrap stays as it is. */
static inline uint64_t round_up(uint64_t size, uint64_t step)
{
	return size + smaller(-size & (step - 1), UINT64_MAX - size);
}

#endif
