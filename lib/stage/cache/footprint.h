/* SPDX-License-Identifier: MIT */
/* How much of the page cache a model would take, and whether the job can spare that. */
#ifndef CUMOOR_STAGE_CACHE_FOOTPRINT_H
#define CUMOOR_STAGE_CACHE_FOOTPRINT_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Whether a model fits comfortably. @path is one of its files, and those that are known have
 * @bytes together. The path may show that there are more: other shards, or other ranks' own.
 */
bool footprint_fits(const char *path, uint64_t bytes);

#endif
