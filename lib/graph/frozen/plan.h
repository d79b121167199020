/* SPDX-License-Identifier: MIT */
/* A run of one device's tasks with nothing left to choose: the stream of each step, and its waits.
 */
#ifndef CUMOOR_GRAPH_FROZEN_PLAN_H
#define CUMOOR_GRAPH_FROZEN_PLAN_H

#include "graph/schedule.h"

/*
 * A clock has a number for each stream. Those of that stream's steps that are below the number have
 * ended, through some path of waits.
 */
struct plan {
	struct schedule *schedule;
	unsigned int width;   /* of a clock */
	unsigned int streams; /* that it uses */
	struct edges waits;   /* between steps on two streams, in the order of those that wait */
	uint32_t *clocks;     /* of each chain, as it starts */
	struct step {
		uint32_t chain;
		uint32_t stream;
		uint32_t waiters;
	} steps[];
};

/* On up to @width streams. The graph has its chains. */
int plan_new(const struct cumoor_graph *graph, unsigned int width, enum preference preference,
	     struct plan **plan);
void plan_free(struct plan *plan);

/* Whether the step @before is sure to have ended when the step @after begins. */
static inline bool plan_orders(const struct plan *plan, uint32_t before, uint32_t after)
{
	const struct step *first = &plan->steps[before], *second = &plan->steps[after];

	if (first->stream == second->stream)
		return before < after;
	return before < plan->clocks[(size_t)second->chain * plan->width + first->stream];
}

#endif
