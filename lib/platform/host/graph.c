// SPDX-License-Identifier: MIT
#include "platform/host/graph.h"

#include <stdatomic.h>

#include "platform/platform.h"
#include "sys/containers/array.h"
#include "sys/error.h"
#include "sys/settings.h"

int host_graph_add(struct host_graph *graph, const struct host_work *work, size_t *last,
		   size_t other)
{
	if (array_grow(&graph->nodes, &graph->room, graph->count + 1))
		return -ENOMEM;
	graph->nodes[++graph->count] = (struct host_node){ *work, { *last, other } };
	*last = graph->count;
	return 0;
}

/* For each node, with @spare more zeros at the end. */
static size_t *count_children(const struct host_graph *graph, size_t spare)
{
	size_t *children = calloc(graph->count + 1 + spare, sizeof(*children));

	for (size_t node = 1; children && node <= graph->count; node++)
		for (int i = 0; i < 2; i++)
			children[graph->nodes[node].parents[i]]++;
	return children;
}

int host_graph_check_joined(const struct host_graph *graph, size_t last)
{
	size_t *children = count_children(graph, 0);
	bool joined = true;

	if (!children)
		return -ENOMEM;
	for (size_t node = 1; node <= graph->count; node++)
		joined &= node == last || children[node];
	free(children);
	if (joined)
		return 0;
	platform_cause = "a stream of the capture has not been joined";
	return -EINVAL;
}

/* From the end. Every other order keeps to a branch for long, which one by pure chance would not.
 */
size_t *host_graph_shuffle(const struct host_graph *graph)
{
	static _Atomic uint64_t shuffles;
	size_t *children = count_children(graph, graph->count);
	size_t *order = children ? calloc(graph->count + 1, sizeof(*order)) : NULL;
	uint64_t turn = shuffles++, state = settings.host_seed + turn;
	size_t *ready, count = 0;

	if (!order) {
		free(children);
		return NULL;
	}
	ready = children + graph->count + 1;
	for (size_t node = 1; node <= graph->count; node++)
		if (!children[node])
			ready[count++] = node;
	for (size_t left = graph->count; count;) {
		bool stays = turn % 2 && random_next(&state) % 8;
		size_t pick = stays ? count - 1 : random_next(&state) % count;
		const size_t *parents = graph->nodes[ready[pick]].parents;

		order[--left] = ready[pick];
		ready[pick] = ready[--count];
		for (uint64_t i = 0, side = random_next(&state); i < 2; i++, side++)
			if (parents[side % 2] && !--children[parents[side % 2]])
				ready[count++] = parents[side % 2];
	}
	free(children);
	return order;
}

void host_graph_free(struct host_graph *graph)
{
	free(graph->nodes);
	free(graph);
}
