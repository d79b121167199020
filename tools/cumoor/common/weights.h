/* SPDX-License-Identifier: MIT */
/* A model, or one rank's slice of it, in device memory. */
#ifndef CUMOOR_TOOL_COMMON_WEIGHTS_H
#define CUMOOR_TOOL_COMMON_WEIGHTS_H

#include "common/util.h"

struct weights {
	const char *path;
	struct cumoor_model *model;
	struct cumoor_part *parts;
	size_t count;
	uint64_t bytes;
};

void weights_open(struct weights *weights, const char *path);

/* Keep only @rank's rows of each tensor. What has none to share out goes to rank 0 whole. */
void weights_shard(struct weights *weights, unsigned int rank, unsigned int ranks);

/* Where in its file one of the parts starts. */
uint64_t part_offset(const struct cumoor_part *part);

/* Load every tensor, and wait until the device has them. */
void weights_load(struct weights *weights, struct cumoor_device *dev, cumoor_progress_fn progress,
		  void *data);

/* Free its blocks and close it. */
/* To save them with, once they are loaded whole. The caller frees these. */
struct cumoor_entry *weights_entries(const struct weights *weights);

void weights_close(struct weights *weights, struct cumoor_device *dev);

#endif
