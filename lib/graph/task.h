/* SPDX-License-Identifier: MIT */
/* Calling one task's function, and watching it. */
#ifndef CUMOOR_GRAPH_TASK_H
#define CUMOOR_GRAPH_TASK_H

#include "graph/profile.h"

/* With its device's context current. A failure is negative, and has a message. */
int task_call(const struct task *task, const struct cumoor_access *accesses, cumoor_stream s);

/* Tell NVTX and the profile that @task enters @phase on stream @number, or with PHASES is done. */
void task_watch(const struct cumoor_graph *graph, uint32_t task, enum phase phase,
		const struct stream *stream, int number);

#endif
