// SPDX-License-Identifier: MIT
#include "graph/order.h"

/* Beside other chains, one that would hold up this thread starts only when nothing else can. */
#define DEFERRED (1ULL << 63)

struct ordering {
	const struct cumoor_graph *graph;
	unsigned int width;
	enum preference preference;
	uint32_t *waiting;	    /* for this many parents */
	struct minheap_node *nodes; /* of each task */
	struct minheap ready;
	uint32_t readied;
	uint32_t *open; /* the next task of each chain under way */
	unsigned int open_count;
};

static int make_ready(struct ordering *ordering, uint32_t task)
{
	struct minheap_node *node = &ordering->nodes[task];

	node->key = ordering->preference == LAST_READY ? NONE - ordering->readied++ : task;
	if (ordering->width > 1 && task_blocks(&ordering->graph->tasks[task]))
		node->key |= DEFERRED;
	return minheap_add(&ordering->ready, node);
}

static void open_chains(struct ordering *ordering)
{
	const struct minheap_node *node;

	while (ordering->open_count < ordering->width && (node = minheap_first(&ordering->ready))) {
		if (node->key & DEFERRED && ordering->open_count)
			return;
		ordering->open[ordering->open_count++] = node - ordering->nodes;
		minheap_remove(&ordering->ready, node);
	}
}

/* The last first, so that with LAST_READY the first comes out first. */
static int release_children(struct ordering *ordering, uint32_t task)
{
	const struct adjacency *children = &ordering->graph->chains->children;
	int err = 0;

	for (uint32_t i = children->start[task + 1]; i-- > children->start[task] && !err;)
		if (!--ordering->waiting[children->tasks[i]])
			err = make_ready(ordering, children->tasks[i]);
	return err;
}

/* One task of each open chain. */
static int take_turn(struct ordering *ordering, uint32_t **order)
{
	unsigned int still_open = 0;
	int err = 0;

	for (unsigned int i = 0; i < ordering->open_count && !err; i++) {
		uint32_t task = ordering->open[i], next = ordering->graph->chains->next[task];

		*(*order)++ = task;
		if (next != NONE && ordering->preference != AS_ADDED &&
		    (ordering->width == 1 || !task_blocks(&ordering->graph->tasks[next])))
			ordering->open[still_open++] = next;
		else
			err = release_children(ordering, task);
	}
	ordering->open_count = still_open;
	return err;
}

static int take_turns(struct ordering *ordering, uint32_t *order)
{
	const struct cumoor_graph *graph = ordering->graph;
	int err = 0;

	for (uint32_t task = graph->task_count; task-- && !err;) {
		ordering->waiting[task] = degree(&graph->chains->parents, task);
		if (!ordering->waiting[task])
			err = make_ready(ordering, task);
	}
	while (!err && (ordering->open_count || ordering->ready.count)) {
		open_chains(ordering);
		err = take_turn(ordering, &order);
	}
	return err;
}

int order_tasks(const struct cumoor_graph *graph, unsigned int width, enum preference preference,
		uint32_t *order)
{
	struct ordering ordering = {
		.graph = graph,
		.width = width,
		.preference = preference,
		.waiting = indexes_new(graph->task_count),
		.nodes = calloc(graph->task_count + 1, sizeof(struct minheap_node)),
		.open = indexes_new(width),
	};
	int err = ordering.waiting && ordering.nodes && ordering.open ? take_turns(&ordering, order)
								      : fail_no_memory();

	free(ordering.waiting);
	free(ordering.nodes);
	free(ordering.open);
	free(ordering.ready.nodes);
	return err;
}
