/* SPDX-License-Identifier: MIT */
/* A model, or one rank's slice of it, in device memory. */
#ifndef CUMOOR_CUMOOR_LOADED_H
#define CUMOOR_CUMOOR_LOADED_H

#include "tool.h"

struct loaded {
	const char *path;
	struct cumoor_model *model;
	struct cumoor_part *parts;
	size_t count;
	uint64_t bytes;
};

void loaded_open(struct loaded *loaded, const char *path);

/* Keep only @rank's rows of each tensor. What has none to share out goes to rank 0 whole. */
void loaded_shard(struct loaded *loaded, unsigned int rank, unsigned int ranks);

/* Where in its file one of the parts starts. */
uint64_t part_offset(const struct cumoor_part *part);

/* Load every tensor, and wait until the device has them. */
void loaded_fill(struct loaded *loaded, struct cumoor_device *dev, cumoor_progress_fn progress,
		 void *data);

/* Free its blocks and close it. */
void loaded_close(struct loaded *loaded, struct cumoor_device *dev);

#endif
