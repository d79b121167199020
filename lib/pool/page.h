/* SPDX-License-Identifier: MIT */
/* Physical pages, and mapping them into a region. All of it needs the account's mutex. */
#ifndef CUMOOR_POOL_PAGE_H
#define CUMOOR_POOL_PAGE_H

#include "pool/region.h"

struct page {
	uint64_t handle;
	size_t size;
	unsigned int references; /* one for each mapping, and one while it is on its way to one */
	bool host;		 /* overflow */
	struct pin pin;		 /* of an overflow page */
	bool shared;		 /* exported, so it never moves */
};

/* Make a page and count it against its limit, which the caller has checked for device pages. */
int page_create(struct account *account, size_t size, bool host, struct page **page);
void page_put(struct account *account, struct page *page);

static inline struct page **page_at(const struct region *region, uintptr_t addr)
{
	return &region->pages[(addr - region->addr) / region->page_size];
}

/* Map @pages at the vacant range, for the device and its peers. All or nothing. */
int pages_map(struct region *region, uintptr_t addr, size_t size, struct page *const *pages);

/* Nothing may still be using the range: this waits for no queued work. */
void pages_unmap(struct region *region, uintptr_t addr, size_t size);

/* Which idle pages a caller can use. */
struct page_filter {
	bool host;
	bool shared;
};

/*
 * Hold a run of up to @most bytes of whole pages inside the free @block. NULL if it has none that
 * pass @filter. The account is frozen, and has two spare records.
 */
struct block *pages_hold_idle(struct block *block, struct page_filter filter, size_t most);

#endif
