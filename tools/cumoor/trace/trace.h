/* SPDX-License-Identifier: MIT */
/*
 * An allocation trace, read and checked. Documentation/traces.md has the format.
 *
 * Only a window of its events is in memory. A longer trace is read again for each pass over it.
 */
#ifndef CUMOOR_TOOL_TRACE_TRACE_H
#define CUMOOR_TOOL_TRACE_TRACE_H

#include "common/util.h"

#define MAX_STREAMS 4096
#define TRACE_WINDOW ((size_t)1 << 22)

struct trace_event {
	uint64_t size;
	uint32_t block;	 /* from 0; a freed block's number is used again */
	uint16_t stream; /* renumbered from 0 */
	char kind;	 /* 'a', 'f' or 'u' */
	bool cached;	 /* a free by cumoor_free_cached() */
};

/* What a replay's inner loop can do without. */
struct trace_note {
	size_t line;
	double time;		 /* negative if the line has none */
	int64_t reserved;	 /* summed over devices; likewise */
	const char *tag, *place; /* "" for none */
};

struct trace_totals {
	size_t events, allocations;
	size_t blocks, streams; /* every event's numbers are below these */
	uint64_t peak_live;
	size_t peak_event; /* the first after which peak_live is live */
	bool has_reserved;
	bool timed; /* every event has a time, and they never fall */
	double first_time, last_time;
};

struct trace {
	const char *path;
	struct trace_totals total;

	/* The window: @count events from number @first on. */
	struct trace_event *events;
	struct trace_note *notes;
	size_t first, count, window;

	struct reader *reader; /* NULL if the window has every event */
	void *names;
};

/* Check all of it, and count. A mistake ends the process with a message that names its line. */
void trace_read(struct trace *trace, const char *path, size_t window);

/* Move the window to the start, or on. False if there are no events there. */
bool trace_start(struct trace *trace);
bool trace_advance(struct trace *trace);

#define for_each_window(trace) \
	for (bool more = trace_start(trace); more; more = trace_advance(trace))

/* Allocations like a training step's, for when there is no trace at hand. */
void trace_invent(struct trace *trace);

/* Add frees for the blocks that are still live at the end. The window must have every event. */
void trace_complete(struct trace *trace);

void trace_free(struct trace *trace);

#endif
