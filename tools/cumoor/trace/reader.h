/* SPDX-License-Identifier: MIT */
/* A trace's text, turned into events one at a time. A mistake in it ends the process. */
#ifndef CUMOOR_TOOL_TRACE_READER_H
#define CUMOOR_TOOL_TRACE_READER_H

#include "trace/trace.h"

/* The notes' tags and places are kept in the tree @names, which is the caller's to destroy. */
struct reader *reader_open(const char *path, void **names);
void reader_close(struct reader *reader);

/* False at the end of the file. */
bool reader_next(struct reader *reader, struct trace_event *event, struct trace_note *note);

/* Of the events since the start. */
const struct trace_totals *reader_totals(const struct reader *reader);

bool reader_can_rewind(const struct reader *reader);
void reader_rewind(struct reader *reader);

#endif
