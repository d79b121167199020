/* SPDX-License-Identifier: MIT */
/* What a capture records on the host platform, and the orders in which that is replayed. */
#ifndef CUMOOR_PLATFORM_HOST_GRAPH_H
#define CUMOOR_PLATFORM_HOST_GRAPH_H

#include "platform/host/queue.h"

/* Nodes are numbered from 1, and 0 is none. A wait does nothing but have two parents. */
struct host_node {
	struct host_work work;
	size_t parents[2];
};

struct host_graph {
	uint64_t id;
	struct host_stream *origin;
	bool ruined;
	struct host_node *nodes;
	size_t count, room;
};

/* Add @work after the nodes *@last and @other, and make it *@last. */
int host_graph_add(struct host_graph *graph, const struct host_work *work, size_t *last,
		   size_t other);

/* -EINVAL unless every other node comes before @last. */
int host_graph_check_joined(const struct host_graph *graph, size_t last);

/*
 * The nodes in an order that their edges allow, to be freed; or NULL. It differs from call to call,
 * so that an edge that is missing shows.
 */
size_t *host_graph_shuffle(const struct host_graph *graph);

void host_graph_free(struct host_graph *graph);

#endif
