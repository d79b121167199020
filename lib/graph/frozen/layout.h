/* SPDX-License-Identifier: MIT */
/*
 * Where a plan's temporaries lie in one block. Two share addresses only if the plan has every use
 * of one end before the other begins, so sharing makes no task wait.
 */
#ifndef CUMOOR_GRAPH_FROZEN_LAYOUT_H
#define CUMOOR_GRAPH_FROZEN_LAYOUT_H

#include "graph/frozen/plan.h"

struct layout {
	uint64_t size;
	uint32_t fullest;   /* the task at which most bytes are live */
	uint64_t offsets[]; /* of each use of a temporary */
};

/* It is to be freed. */
int layout_new(const struct cumoor_graph *graph, const struct plan *plan, struct layout **layout);

#endif
