/* SPDX-License-Identifier: MIT */
/* An allocation trace, read and checked. Documentation/traces.md has the format. */
#ifndef CUMOOR_CUMOOR_TRACE_H
#define CUMOOR_CUMOOR_TRACE_H

#include "tool.h"

#define MAX_STREAMS 4096

struct trace_event {
	uint64_t size;
	uint32_t block;	 /* the number of its allocation, from 0 */
	uint16_t stream; /* renumbered from 0 */
	char kind;	 /* 'a', 'f' or 'u' */
};

/* What a replay's inner loop can do without. */
struct trace_note {
	size_t line;
	double time;	  /* negative if the line has none */
	int64_t reserved; /* summed over devices; likewise */
	const char *tag;
};

struct trace {
	const char *path;
	struct trace_event *events;
	struct trace_note *notes;
	size_t count;
	size_t allocations, streams;
	uint64_t peak_live;
	size_t peak_event; /* the first after which peak_live is live */
	void *tags;
};

/* A mistake ends the process with a message that names its line. */
void trace_read(struct trace *trace, const char *path);

/* Allocations like a training step's, for when there is no trace at hand. */
void trace_invent(struct trace *trace);

/* Add frees for the blocks that are still live at the end. */
void trace_complete(struct trace *trace);

void trace_free(struct trace *trace);

#endif
