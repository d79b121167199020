/* SPDX-License-Identifier: MIT */
/* The order of a run, chosen to suit the memory that there is, and each buffer's next use in it. */
#ifndef CUMOOR_GRAPH_SCHEDULE_H
#define CUMOOR_GRAPH_SCHEDULE_H

#include "graph/graph.h"

enum preference {
	FIRST_ADDED, /* start the chain whose first task was added first */
	LAST_READY,  /* go deep before going wide */
	AS_ADDED,    /* leave a chain for a task that was added before its next */
};

/* A step is a place in the order. It is one allocation, with its arrays. */
struct schedule {
	uint32_t *first;    /* of each item: the step that first uses it, or NONE */
	uint32_t *next;	    /* of each use: the step that uses its item next, or NONE */
	uint32_t *previous; /* likewise */
	bool *dies;	    /* of each use: nothing needs the item's contents afterwards */

	unsigned int width; /* that was asked for */
	bool narrowed;	    /* it has less, for want of memory */
	uint64_t budget;    /* that it was made for */
	uint64_t peak;	    /* with no eviction: kept buffers stay, once they have come */
	uint64_t cost;	    /* bytes that move only because they do not all fit */
	uint32_t tasks[];   /* of each step */
};

static inline const struct task *task_at(const struct cumoor_graph *graph, uint32_t step)
{
	return &graph->tasks[graph->schedule->tasks[step]];
}

/* One that takes turns among up to @width chains, rehearsed in @budget bytes. It is to be freed. */
int schedule_new(const struct cumoor_graph *graph, unsigned int width, enum preference preference,
		 uint64_t budget, struct schedule **schedule);

/* Give the graph a schedule for @width chains at a time in @budget bytes, unless it has one. */
int schedule_update(struct cumoor_graph *graph, unsigned int width, uint64_t budget);

#endif
