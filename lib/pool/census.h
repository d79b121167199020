/* SPDX-License-Identifier: MIT */
/* One walk over an account's live blocks. It is made on demand, so a tag costs a block one store.
 */
#ifndef CUMOOR_POOL_CENSUS_H
#define CUMOOR_POOL_CENSUS_H

#include "cumoor_stats.h"
#include "pool/region.h"
#include "sys/tag.h"

struct tally {
	unsigned int tag;
	uint64_t bytes, blocks;
	uint32_t born; /* of a single block */
};

/* Both lists are largest first, and end at the first entry with no blocks. */
struct census {
	struct tally sum;
	struct tally tags[MAX_TAGS + 1];
	struct tally largest[CUMOOR_STATS_BLOCKS + 1];
};

/* These take the mutex. */
void census_take(struct account *account, struct census *census);
int regions_walk_frozen(struct account *account, int (*fn)(struct region *region, void *data),
			void *data);

/* The counters as they stand, with no driver call. Needs the mutex. */
void account_stats(struct account *account, struct cumoor_stats *stats);

#endif
