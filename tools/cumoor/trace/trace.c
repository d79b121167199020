// SPDX-License-Identifier: MIT
#include "trace/trace.h"

#include <search.h>

#include "trace/reader.h"

static void append(struct trace *trace, struct trace_event event, struct trace_note note)
{
	trace->events = grow(trace->events, trace->count, sizeof(event));
	trace->notes = grow(trace->notes, trace->count, sizeof(note));
	trace->events[trace->count] = event;
	trace->notes[trace->count++] = note;
}

void trace_read(struct trace *trace, const char *path, size_t window)
{
	struct trace_event event;
	struct trace_note note;

	*trace = (struct trace){ .path = path, .window = window };
	trace->reader = reader_open(path, &trace->names);
	while (reader_next(trace->reader, &event, &note)) {
		if (trace->count < window)
			append(trace, event, note);
		else if (reader_totals(trace->reader)->events == window + 1 &&
			 !reader_can_rewind(trace->reader))
			die("%s: a trace of over %zu events is read again, so it must be a file",
			    path, window);
	}
	trace->total = *reader_totals(trace->reader);
	if (trace->count == trace->total.events) {
		reader_close(trace->reader);
		trace->reader = NULL;
	}
}

/* A job may still be adding to the file. What came after the first reading is left out. */
static bool read_window(struct trace *trace, size_t first)
{
	const struct trace_totals *again = reader_totals(trace->reader);

	trace->first = first;
	trace->count = smaller(trace->window, trace->total.events - first);
	for (size_t i = 0; i < trace->count; i++)
		if (!reader_next(trace->reader, &trace->events[i], &trace->notes[i]) ||
		    again->blocks > trace->total.blocks || again->streams > trace->total.streams)
			die("%s: it changed while it was being read", trace->path);
	return trace->count;
}

bool trace_start(struct trace *trace)
{
	if (!trace->reader)
		return trace->count;
	reader_rewind(trace->reader);
	return read_window(trace, 0);
}

bool trace_advance(struct trace *trace)
{
	return trace->reader && read_window(trace, trace->first + trace->count);
}

/* Each step builds up activations of a random length, with temporaries, and takes them down. */
void trace_invent(struct trace *trace)
{
	enum {
		STEPS = 40,
		DEPTH = 200
	};
	const struct trace_note note = { 0, -1, -1, "", "" };
	struct trace_totals *total = &trace->total;
	uint64_t state = 1, live = 0;

	*trace = (struct trace){ .path = "(synthetic)",
				 .total = { .blocks = DEPTH + 1, .streams = 1 } };
	for (int step = 0; step < STEPS; step++) {
		uint64_t length = 64 + random_next(&state) % 960;
		struct trace_event kept[DEPTH];

		for (int i = 0; i < DEPTH; i++) {
			struct trace_event scratch = { length << random_next(&state) % 16, DEPTH, 0,
						       'a', false };

			kept[i] = (struct trace_event){ length << (4 + i % 14), i, 0, 'a', false };
			append(trace, scratch, note);
			append(trace, kept[i], note);
			live += kept[i].size;
			total->allocations += 2;
			total->peak_live = larger(total->peak_live, live + scratch.size);
			scratch.kind = kept[i].kind = 'f';
			append(trace, scratch, note);
		}
		for (int i = DEPTH; i--; live -= kept[i].size)
			append(trace, kept[i], note);
	}
	total->events = trace->count;
}

void trace_complete(struct trace *trace)
{
	size_t *allocated_by = allocate(trace->total.blocks, sizeof(*allocated_by)); /* plus one */

	for (size_t i = 0; i < trace->count; i++)
		if (trace->events[i].kind != 'u')
			allocated_by[trace->events[i].block] =
				trace->events[i].kind == 'a' ? i + 1 : 0;
	for (size_t i = 0; i < trace->total.events; i++) {
		struct trace_event event = trace->events[i];

		event.kind = 'f';
		if (allocated_by[event.block] == i + 1)
			append(trace, event, trace->notes[i]);
	}
	trace->total.events = trace->count;
	free(allocated_by);
}

void trace_free(struct trace *trace)
{
	if (trace->reader)
		reader_close(trace->reader);
	tdestroy(trace->names, free);
	free(trace->events);
	free(trace->notes);
}
