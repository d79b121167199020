/* SPDX-License-Identifier: MIT */
/*
 * The driver's caches: each pool of cuMemAllocAsync, and each card's memory for graphs. What they
 * hold is read from the driver, so the counts cannot drift.
 */
#ifndef CUMOOR_PRELOAD_COUNT_CACHES_H
#define CUMOOR_PRELOAD_COUNT_CACHES_H

#include "preload/records.h"

struct cache;

/* That of @pool, which gave the block at @ptr, until that is dropped. NULL if it is not counted. */
struct cache *cache_hold_block(CUmemoryPool pool, CUdeviceptr ptr, size_t size);
void cache_drop_block(struct cache *cache, size_t size);

/* The same, for a block that took it past a limit: all that is idle there is given back. */
void cache_drop_block_and_trim(struct cache *cache, size_t size);

/* Count a block of @cache as used. */
struct cumoor_charge *cache_charge_block(const struct cache *cache, size_t size);

/* From now on, count the memory of the graphs on @card. */
void caches_add_graphs(int card);
extern _Atomic bool caches_have_graphs;

/* What the graphs on @card held when that was last read. */
uint64_t caches_graph_bytes(int card);

/* Read what they hold. False if one has grown past a limit since it was last asked about. */
bool cache_fits(struct cache *cache);
bool caches_of_graphs_fit(void);

/*
 * Set aside what @pool lacks for a block of @size. The charge may be NULL. A pool that the program
 * has @named need not be on @card, so that is unknown until its first block.
 */
CUresult cache_claim_growth(CUmemoryPool pool, int card, bool named, size_t size,
			    struct cumoor_charge **charge);

/* The least that @pool must take of a card for a block of @size; 0 if its memory is elsewhere. */
uint64_t cache_card_growth(CUmemoryPool pool, size_t size);

/* Have the driver give back what is idle. False if nothing was. */
bool caches_give_way(enum cumoor_charge_kind kind, int card);

#endif
