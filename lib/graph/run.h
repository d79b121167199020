/* SPDX-License-Identifier: MIT */
/* Running a graph, in two parts, so that a tape can let go of its buffers in between. */
#ifndef CUMOOR_GRAPH_RUN_H
#define CUMOOR_GRAPH_RUN_H

#include "buffer/spot.h"
#include "graph/graph.h"

/* Find what would stop the run, and plan it. @budget gets the device memory that it can have. */
int graph_prepare(struct cumoor_graph *graph, uint64_t *budget);

int graph_execute(struct cumoor_graph *graph, uint64_t budget, struct spot *caller);

#endif
