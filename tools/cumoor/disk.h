/* SPDX-License-Identifier: MIT */
/* The page cache and the disk under a model's files, for `cumoor bench load`. */
#ifndef CUMOOR_CUMOOR_DISK_H
#define CUMOOR_CUMOOR_DISK_H

#include "tool.h"

void model_cache(const struct cumoor_model *model);
void model_uncache(const struct cumoor_model *model);

/*
 * GB/s of reading the files with O_DIRECT and nothing more, by @threads in pieces of @piece bytes.
 * 0 where the file system has no O_DIRECT or no disk.
 */
double model_direct_rate(const struct cumoor_model *model, unsigned int threads, size_t piece);

#endif
