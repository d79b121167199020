// SPDX-License-Identifier: MIT
/* A graph's life and its options. */

#include "graph/graph.h"

#include <limits.h>

#include "graph/chains.h"
#include "graph/frozen/frozen.h"
#include "graph/nvtx.h"
#include "graph/profile.h"
#include "sys/log.h"
#include "sys/rank.h"

int cumoor_graph_create(struct cumoor_graph **out)
{
	struct cumoor_graph *graph;
	int err = out ? library_start() : fail_null();

	if (!err && settings.graph_nvtx && nvtx_check())
		err = fail_within(-ENOTSUP, "CUMOOR_GRAPH_NVTX");
	if (err)
		return err;
	graph = calloc(1, sizeof(*graph));
	if (!graph)
		return fail_no_memory();
	graph->options[CUMOOR_GRAPH_STREAMS] = settings.graph_streams;
	graph->options[CUMOOR_GRAPH_SKIP_BUSY] = settings.graph_skip_busy;
	graph->options[CUMOOR_GRAPH_DEBUG] = settings.graph_debug;
	graph->options[CUMOOR_GRAPH_NVTX] = settings.graph_nvtx;
	graph->options[CUMOOR_GRAPH_TIMING] = settings.graph_trace != NULL;
	*out = graph;
	return 0;
}

static void write_last_trace(struct cumoor_graph *graph)
{
	struct error_text before;
	char path[PATH_MAX];

	error_save(&before);
	if (path_expand(settings.graph_trace, path, sizeof(path)) ||
	    cumoor_graph_trace(graph, path))
		warn_once("CUMOOR_GRAPH_TRACE: %s", cumoor_error());
	error_restore(&before);
}

void cumoor_graph_destroy(struct cumoor_graph *graph)
{
	if (!graph || graph_lock(graph))
		return;
	graph_unlock(graph, 0);
	if (graph->profile && settings.graph_trace)
		write_last_trace(graph);
	profile_free(graph->profile);
	frozen_free(graph->frozen, &graph->ends);
	free(graph->schedule);
	chains_free(graph->chains);
	for (size_t i = 0; i < graph->item_count; i++)
		cumoor_buffer_unref(graph->items[i].buffer);
	for (size_t i = 0; i < graph->task_count; i++)
		if (graph->tasks[i].file)
			free(graph->tasks[i].data);
	free(graph->tasks);
	free(graph->items);
	free(graph->uses);
	free(graph->arguments);
	free(graph->names);
	free(graph->edges.items);
	map_free(&graph->by_serial);
	fence_set_free(&graph->ends);
	free(graph);
}

int cumoor_graph_set(struct cumoor_graph *graph, enum cumoor_graph_option option,
		     unsigned int value)
{
	int err = 0;

	if ((unsigned int)option >= GRAPH_OPTIONS)
		return fail(-EINVAL, "there is no graph option %d", option);
	if (option == CUMOOR_GRAPH_STREAMS && (!value || value > MAX_GRAPH_STREAMS))
		return fail(-EINVAL, "a graph can have from 1 to %d streams on each device, not %u",
			    MAX_GRAPH_STREAMS, value);
	if (option == CUMOOR_GRAPH_NVTX && value)
		err = nvtx_check();
	if (!err)
		err = graph_lock_to_change(graph);
	if (err)
		return err;
	graph->options[option] = value;
	return graph_unlock(graph, 0);
}
