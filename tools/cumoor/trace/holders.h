/* SPDX-License-Identifier: MIT */
/* What each place holds in the course of a trace. Blocks without a place go by their tag. */
#ifndef CUMOOR_TOOL_TRACE_HOLDERS_H
#define CUMOOR_TOOL_TRACE_HOLDERS_H

#include "trace/trace.h"

struct holder {
	const char *place, *tag;       /* one of them is "" */
	uint64_t bytes, blocks;	       /* in the end */
	uint64_t at_peak, peak_blocks; /* at the peak of the whole trace */
	uint64_t most;		       /* at any time */
	uint64_t allocated;	       /* in all */
	size_t last_allocation;	       /* the event's number */
	size_t layer;		       /* of the chart */
};

struct holders {
	struct holder **ranked; /* by the most that each has held */
	size_t count;
	struct holder rest; /* of a trace with more places than any process has */
	struct holder **of_block;
	void *tree;
};

/* This takes a pass over the trace. The first @layers get one each, and the others the next. */
void holders_find(struct holders *holders, struct trace *trace, size_t layers);

/* Of event @i of the window. Call it for each, in order. */
struct holder *holder_of(struct holders *holders, const struct trace *trace, size_t i);

void holders_free(struct holders *holders);

#endif
