/* SPDX-License-Identifier: MIT */
/* Tags: names that are stored once, and known to blocks by number. 0 is the empty name. */
#ifndef CUMOOR_MEMORY_TAG_H
#define CUMOOR_MEMORY_TAG_H

#include <stdatomic.h>
#include <stdint.h>

#define TAG_BITS 10
#define MAX_TAGS (1 << TAG_BITS)

/* One more than the highest number in use. */
extern atomic_uint tag_count;
extern _Thread_local uint16_t tag_of_thread;

/*
 * A shared library reaches thread-local storage by a call, so skip it until there are tags. Relaxed
 * is enough: a thread that has set a tag has seen the count rise.
 */
static inline uint16_t tag_current(void)
{
	return atomic_load_explicit(&tag_count, memory_order_relaxed) > 1 ? tag_of_thread : 0;
}

/* The number of @name, or -1 if it has never been set. */
int tag_find(const char *name);

/* The number for @name, which is added if it is new; or a negative errno. */
int tag_get(const char *name);

const char *tag_name(unsigned int tag);

#endif
