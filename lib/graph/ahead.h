/* SPDX-License-Identifier: MIT */
/* Looking ahead in a run: fetching what is needed soon, and saying what is needed late. */
#ifndef CUMOOR_GRAPH_AHEAD_H
#define CUMOOR_GRAPH_AHEAD_H

#include "graph/schedule.h"

struct ahead {
	const struct cumoor_graph *graph;
	uint64_t budget;
	bool tight;	/* the run will evict */
	bool hinting;	/* and buffers are told their next use */
	uint32_t end;	/* steps before it have been fetched for */
	uint64_t bytes; /* that those from the present step on need */
};

void ahead_begin(struct ahead *ahead, const struct cumoor_graph *graph, uint64_t budget);

/* Before and after the task of each step. */
void ahead_fetch(struct ahead *ahead, uint32_t step);
void ahead_pass(struct ahead *ahead, uint32_t step);

#endif
