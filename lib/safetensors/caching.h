/* SPDX-License-Identifier: MIT */
/* Deciding, for a whole model at once, whether its files are to stay in the page cache. */
#ifndef CUMOOR_SAFETENSORS_CACHING_H
#define CUMOOR_SAFETENSORS_CACHING_H

#include "safetensors/header.h"

/* For the one or more @shards that were opened as @path. It holds until they are closed. */
void caching_decide(struct shard *shards, size_t count, const char *path);

#endif
