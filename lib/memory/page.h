/* SPDX-License-Identifier: MIT */
/* Physical pages, and mapping them into a region. */
#ifndef CUMOOR_MEMORY_PAGE_H
#define CUMOOR_MEMORY_PAGE_H

#include "memory/region.h"

struct page {
	uint64_t handle;
	size_t size;
	unsigned int references; /* one for each mapping, and one while it is on its way to one */
	bool host;		 /* overflow */
	struct pin pin;		 /* of an overflow page */
	atomic_bool shared;	 /* exported or exposed, so it never moves */
	uint64_t mapping;	 /* its latest, numbered across the process */
};

/*
 * Make a device page, which takes over @size of what the caller has charged to the holding. With a
 * @pin from pinned_charge(), which this takes over even if it fails, make an overflow page.
 */
int page_create(struct memory *memory, size_t size, struct pin *pin, struct page **page);

/* Charge @more pages of @size, and append them to @pages. An error leaves those that were made. */
int device_pages_create(struct memory *memory, size_t size, size_t more, struct page **pages,
			size_t *count);

void page_put(struct memory *memory, struct page *page);

static inline struct page **page_at(const struct region *region, uintptr_t addr)
{
	return &region->pages[(addr - region->addr) / region->page_size];
}

/* Map @pages at the vacant range, for the device and its peers. All or nothing. */
int pages_map(struct region *region, uintptr_t addr, size_t size, struct page *const *pages);

/* Nothing may still be using the range: this waits for no queued work. */
void pages_unmap(struct region *region, uintptr_t addr, size_t size);

/*
 * Put a new device page, with the same contents, in the place of the overflow page at @addr.
 * Nothing may be using that. The caller has checked the process's own limit, and this gives
 * -ENOMEM past one that it shares.
 */
int page_bring_home(struct region *region, uintptr_t addr);

#endif
