/* SPDX-License-Identifier: MIT */
/* One walk over an account's live blocks, made on demand so that a tag costs a block one store. */
#ifndef CUMOOR_STATS_CENSUS_H
#define CUMOOR_STATS_CENSUS_H

#include "cumoor_stats.h"
#include "memory/tag.h"
#include "pool/arena.h"
#include "sys/size.h"

struct tally {
	unsigned int tag, place;
	uint64_t bytes, blocks;
	uint32_t born; /* of a single block */
};

/* The lists are largest first, and end at the first entry with no blocks. */
struct census {
	struct tally sum;
	struct tally tags[MAX_TAGS + 1];
	struct tally places[CUMOOR_STATS_PLACES + 1]; /* of the blocks that have one */
	struct tally largest[CUMOOR_STATS_BLOCKS + 1];
};

/* The pools' blocks alone. */
void census_take(struct account *account, struct census *census);

/* Those and the charges. */
void census_take_joint(struct memory *memory, struct census *census);

/* Its counters as they stand, with no walk and no driver call. */
void memory_stats(struct memory *memory, struct cumoor_stats *stats);

/* The same as people are shown them: the first figures and their peaks include the charges. */
void memory_stats_joint(struct memory *memory, struct cumoor_stats *stats);

/* Such as "on device 0". */
struct short_text memory_where(const struct memory *memory);

#endif
