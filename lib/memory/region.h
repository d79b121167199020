/* SPDX-License-Identifier: MIT */
/*
 * A region is one range of addresses from the system: reserved space that pages are mapped into,
 * one cuMemAlloc, or pinned memory.
 */
#ifndef CUMOOR_MEMORY_REGION_H
#define CUMOOR_MEMORY_REGION_H

#include "memory/memory.h"
#include "sys/module.h"

/* The caller zeroes it, and sets the first three. */
struct region {
	struct memory *memory;
	int node;	/* of pinned memory, else -1 */
	bool inherited; /* pinned memory that forked children share */

	struct list link;
	uintptr_t addr;
	size_t size;
	size_t asked;	     /* of the driver, for a plain region; `size` is that rounded up */
	size_t page_size;    /* 0 for a plain or pinned region, which is all there */
	struct page **pages; /* NULL where nothing is mapped */
	struct absence **absences;	 /* like those, or NULL; see pool/absent/absence.h */
	struct cumoor_device *registrar; /* of pinned memory */
	bool in_pieces;
	struct pin pin;
};

/* Reserve @size bytes of addresses for pages or, where ulimit -v refuses, as few as @least. */
int region_reserve(struct region *region, size_t page_size, size_t size, size_t least);

/* Give it @size bytes of plain or pinned memory. */
int region_allocate(struct region *region, size_t size);

/* A paged one has no pages left. */
void region_release(struct region *region);

/* What the driver takes for a plain region. It packs small ones together, and rounds the rest. */
static inline size_t region_footprint(size_t size)
{
	return round_up(size, size > MIB ? SMALL_PAGE : 512);
}

/* To the boundaries of its pages. */
static inline uintptr_t region_round_down(const struct region *region, uintptr_t addr)
{
	return region->addr + round_down(addr - region->addr, region->page_size);
}

static inline uintptr_t region_round_up(const struct region *region, uintptr_t addr)
{
	return region_round_down(region, addr + region->page_size - 1);
}

/* Tell the hooks: once for each page in the range, or for the whole of a plain region. */
void hooks_fire(const struct region *region, uintptr_t addr, size_t size, bool mapped);

#endif
