/* SPDX-License-Identifier: MIT */
/* Arithmetic, time, host memory, and short forms of the library's calls. */
#ifndef CUMOOR_TOOL_COMMON_UTIL_H
#define CUMOOR_TOOL_COMMON_UTIL_H

#include <stdlib.h>

#include "common/output.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define SIZE(bytes) cumoor_size_format(bytes, (char[CUMOOR_SIZE_TEXT]){ 0 })

/* Zeroed. */
void *allocate(size_t count, size_t size);

/* Make room for element @count of an array that only this call has grown. */
void *grow(void *items, size_t count, size_t size);

double seconds_now(void);

/* The first line of the file that @format names; "" and false if it cannot be read. */
__attribute__((format(printf, 3, 4))) bool read_first_line(char *text, size_t size,
							   const char *format, ...);

struct cumoor_system_info system_info(void);
struct cumoor_device_info device_info(int index);
struct cumoor_stats stats_of(struct cumoor_device *dev);

static inline size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b)
{
	return a > b ? a : b;
}

/* xorshift64*, for a state that is not 0. */
static inline uint64_t random_next(uint64_t *state)
{
	*state ^= *state >> 12;
	*state ^= *state << 25;
	*state ^= *state >> 27;
	return *state * 0x2545f4914f6cdd1dULL;
}

#endif
