/* SPDX-License-Identifier: MIT */
/* Scratch files, the page cache and the disk's own rates, for the benchmarks. */
#ifndef CUMOOR_TOOL_BENCH_FILES_H
#define CUMOOR_TOOL_BENCH_FILES_H

#include "common/util.h"

/* A new sample, in a folder that goes at exit. It replaces the last one. */
const char *scratch_model(uint64_t bytes, unsigned int tensors);

/* The name for another file there. */
const char *scratch_copy(void);

void model_flush(const struct cumoor_model *model);
void model_cache(const struct cumoor_model *model);
void model_uncache(const struct cumoor_model *model);

/*
 * GB/s of reading the files with O_DIRECT and nothing more, by @threads in pieces of @piece bytes.
 * 0 where the file system has no O_DIRECT or no disk.
 */
double model_direct_rate(const struct cumoor_model *model, unsigned int threads, size_t piece);

/* The same for writing a new file of about @bytes at @path, and making it durable. */
double disk_write_rate(const char *path, uint64_t bytes, unsigned int threads, size_t piece);

/* Remove the scratch file @path, and wait until the file system is done with all old files. */
void scratch_clear(const char *path);

#endif
