/* SPDX-License-Identifier: MIT */
/*
 * One attempt to serve an allocation from beyond its own heap. It chooses a span of addresses,
 * holds the free blocks in that, finds pages for the rest, and maps them. If one of these steps
 * fails, the blocks and pages are put back.
 */
#ifndef CUMOOR_POOL_SLOW_ATTEMPT_H
#define CUMOOR_POOL_SLOW_ATTEMPT_H

#include "pool/slow/span.h"

/* An allocation in the slow path. */
struct slow_alloc {
	struct lane *lane;
	cumoor_stream stream;
	size_t asked;
	size_t size; /* rounded */
	void **ptr;  /* gets the block; if it is NULL, the memory stays free in the lane */
	unsigned int place;
	bool capturing;
	bool impatient;	  /* near the limit, fail rather than wait or overflow: buffers can leave */
	bool refused;	  /* the driver has refused memory that it reported as free */
	bool over_budget; /* the job's budget has refused */
};

/* With all lanes locked: serve it from the free @block of its lane. */
int slow_alloc_finish(const struct slow_alloc *alloc, struct block *block);

/* Serve it in the arena @kind. -ENOSPC means no room within @reach.
 */
int attempt_alloc(struct slow_alloc *alloc, enum arena_kind kind, enum reach reach);

#endif
