/* SPDX-License-Identifier: MIT */
/* The tensors in the drafts that are to be committed, and whether they make one checkpoint. */
#ifndef CUMOOR_CHECKPOINT_CATALOGUE_H
#define CUMOOR_CHECKPOINT_CATALOGUE_H

#include "cumoor.h"

/* Shards for an index: the files 0 to @count - 1 of a draft. */
struct contribution {
	char *path;
	size_t count;
};

struct placed {
	struct cumoor_tensor tensor;
	size_t shard;
};

struct draft_file {
	size_t rank, number;
	char owner[32]; /* what messages call it */
};

/* Starts zeroed. */
struct catalogue {
	struct placed *tensors; /* by name */
	size_t count, room;
	struct draft_file *shards; /* those that have any of them */
	size_t shard_count, shard_room;
	uint64_t bytes;
};

/* From the files themselves, which shows that they are whole. Free it even after a failure. */
int catalogue_read(struct catalogue *catalogue, const struct contribution *parts, size_t ranks);
void catalogue_free(struct catalogue *catalogue);

#endif
