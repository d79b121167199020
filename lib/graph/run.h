/* SPDX-License-Identifier: MIT */
/* Running a graph. */
#ifndef CUMOOR_GRAPH_RUN_H
#define CUMOOR_GRAPH_RUN_H

#include "gc/stream.h"
#include "graph/graph.h"

/* @begun, which may be NULL, is called once nothing can keep the first task from being tried. */
int graph_execute(struct cumoor_graph *graph, struct stream *caller, void (*begun)(void *data),
		  void *data);

#endif
