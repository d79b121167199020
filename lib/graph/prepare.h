/* SPDX-License-Identifier: MIT */
/* What comes before a run: its checks, and its schedule. */
#ifndef CUMOOR_GRAPH_PREPARE_H
#define CUMOOR_GRAPH_PREPARE_H

#include "graph/graph.h"

/* Find what would stop the run, and schedule it. @budget gets the memory that it can have. */
int graph_prepare(struct cumoor_graph *graph, uint64_t *budget);

/* -ENODATA if a task is to read a kept buffer that has no contents. The graph has its chains. */
int graph_check_inputs(const struct cumoor_graph *graph);

/* What could be allocated on @dev if every idle buffer left. */
int device_room(struct cumoor_device *dev, uint64_t *room);

#endif
