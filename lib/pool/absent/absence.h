/* SPDX-License-Identifier: MIT */
/*
 * Addresses whose pages have been suspended. No block there may be handed out, so each is either
 * live and suspended, which makes its free go onto the pending list, or pending, or parked. They
 * stay in the address map, so that the live ones are still found.
 */
#ifndef CUMOOR_POOL_ABSENT_ABSENCE_H
#define CUMOOR_POOL_ABSENT_ABSENCE_H

#include "pool/arena.h"

/* The bytes of a page that are kept, and where; see suspend/stash.h. */
struct stash {
	size_t start, size; /* within the page */
	size_t room;	    /* that they have been given; 0 for none */
	char *host;	    /* NULL for the spill file */
	uint64_t offset;    /* in that */
};

/* One page. The account's lock guards it, but the stash of one that is moving is the mover's. */
struct absence {
	struct region *region;
	uintptr_t addr;
	int tag;      /* whose suspension it left with, or -1 */
	bool outside; /* it left with the whole process, and not at the program's wish */
	bool moving;  /* out or back */
	bool gone;    /* it has left, and counts in the account's figures */
	size_t parked;
	struct stash stash;
};

static inline struct absence *absence_at(const struct region *region, uintptr_t addr)
{
	return region->absences ? region->absences[(addr - region->addr) / region->page_size]
				: NULL;
}

/* Visit the start of each page under a block of a paged region. */
#define block_for_each_page(at, region, block)                                                 \
	for (uintptr_t at = region_round_down(region, (block)->addr); (at) < block_end(block); \
	     (at) += (region)->page_size)

/* Say that the page at @addr is about to leave. The caller parks what is free on it. */
int absence_add(struct account *account, struct region *region, uintptr_t addr,
		struct absence **absence);

/* Give @count pages, which follow each other, back to the driver. */
void absences_leave(struct account *account, struct absence *const *absences, size_t count);

/* Its page is there, or its addresses are vacant. The caller frees it and its stash. */
void absence_end(struct account *account, struct absence *absence);

bool block_is_absent(const struct block *block);

/*
 * Make the addresses vacant where nothing is left on an absent page, and free the parked blocks
 * that are on none.
 */
void absences_tidy(struct account *account);

#endif
