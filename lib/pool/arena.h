/* SPDX-License-Identifier: MIT */
/* An arena's regions. Each is a list of blocks between two borders. */
#ifndef CUMOOR_POOL_ARENA_H
#define CUMOOR_POOL_ARENA_H

#include "memory/page.h"
#include "pool/roster.h"

struct arena_region {
	struct block first, last; /* its borders */
	struct region base;
	struct arena *arena;
	struct list link;
};

/* The block after @block, past any border; NULL at the end of its region. */
static inline struct block *block_after(const struct block *block)
{
	return block->next->state == BLOCK_BORDER ? block->next->next : block->next;
}

/* With all lanes locked. The body may set @block to one that it has been merged into. */
#define region_for_each_block(block, region) \
	for (struct block * (block) = (region)->first.next; block; (block) = block_after(block))

#define account_for_each_region(region, account) \
	list_for_each(region, &(account)->memory->regions, base.link)

static inline bool block_is_vacant(const struct block *block)
{
	return !block_heap(block)->timeline;
}

/* Add address space with room for @size to a paged arena. */
int arena_region_reserve(struct arena *arena, size_t size);

/* Add @size bytes of memory to a plain arena. They come as one block, held, in no lane yet. */
int arena_region_allocate(struct arena *arena, size_t size, struct block **block);

/* Give back a region that is one held block. A paged one has no pages. */
void arena_region_destroy(struct arena_region *region);

/* cuMemFree waits for the whole device, which would ruin a capture. */
static inline bool arena_region_may_be_freed(const struct account *account)
{
	return !account->gc || !gc_may_have_capture(account->gc);
}

/* The account is locked, or the block is live and locked. */
struct arena_region *arena_region_of(const struct block *block);

static inline struct region *region_of(const struct block *block)
{
	return &arena_region_of(block)->base;
}

/* Its only block, or NULL if it has several. */
static inline struct block *arena_region_sole_block(const struct arena_region *region)
{
	return region->first.next->next == &region->last ? region->first.next : NULL;
}

/* Call @fn on every region of the account, until it returns other than 0. This takes all locks. */
int regions_walk(struct account *account, int (*fn)(const struct arena_region *region, void *data),
		 void *data);

/* Which idle pages a caller can use. */
struct page_filter {
	bool host;
	bool shared;
};

/*
 * Hold a run of up to @most bytes of whole pages inside the free @block. NULL if it has none that
 * pass @filter. The account has two spare records.
 */
struct block *pages_hold_idle(struct block *block, struct page_filter filter, size_t most);

#endif
