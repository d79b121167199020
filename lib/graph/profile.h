/* SPDX-License-Identifier: MIT */
/* When each task of one run waited and ran. */
#ifndef CUMOOR_GRAPH_PROFILE_H
#define CUMOOR_GRAPH_PROFILE_H

#include "gc/stream.h"
#include "graph/graph.h"
#include "graph/nvtx.h"

/* A task begins each of its phases at a timer on its stream, or at a time on the host. */
struct task_times {
	struct event *timers[PHASES];
	uint64_t ns[PHASES]; /* from the start of the run */
	uint32_t task;
	int stream;
	bool ran;
	struct fence end;
	struct cumoor_device *dev;
};

struct profile {
	uint64_t start_ns;
	struct event *starts[MAX_DEVICES]; /* at about that time */
	uint32_t *of;			   /* each task's record, or NONE */
	size_t tasks, count, read;
	struct task_times records[]; /* in the order of the run */
};

/* Before a run: drop the graph's profile, and give it a new one if it is to be timed. */
int profile_restart(struct cumoor_graph *graph);
void profile_free(struct profile *profile);

/* Phases come in order, and the first starts the task's record. */
void profile_note(struct profile *profile, uint32_t task, enum phase phase,
		  const struct stream *stream, int number);

/* The task has run, and its timers are before @end. */
void profile_end(struct profile *profile, struct fence end);

/* Wait for the graph's last run, and read all of its times. */
int profile_finish(const struct cumoor_graph *graph);

#endif
