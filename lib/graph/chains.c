// SPDX-License-Identifier: MIT
#include "graph/chains.h"

#include "buffer/lease.h"
#include "sys/size.h"

/* Each array has an entry for each task, unless it says otherwise. */
struct work {
	const struct cumoor_graph *graph;
	struct chains *chains;
	struct edges edges;
	uint32_t *sorted; /* parents first */
	uint32_t *rank;	  /* in that order */
	uint32_t *path;	  /* the first task of a path of edges that it is on */
	uint32_t *tail;	  /* of each path */
	uint32_t *latest; /* of each path, among one task's parents */

	uint32_t *writer;      /* of each item, so far */
	uint32_t *reader;      /* of each item: the last use that read it since */
	uint32_t *next_reader; /* of each use: the one before */
	uint32_t *user;	       /* of each use: its task */
};

int fail_never_written(const struct cumoor_graph *graph, uint32_t task, uint32_t item)
{
	return fail(-ENODATA, "task \"%s\" reads a %s of %s that is never written before it",
		    task_name(graph, task),
		    graph->items[item].lifetime == TEMPORARY ? "temporary" : "buffer",
		    SIZE(graph->items[item].buffer->size));
}

static int note_input(struct work *work, uint32_t task, uint32_t item)
{
	struct chains *chains = work->chains;

	if (work->graph->items[item].lifetime == TEMPORARY)
		return fail_never_written(work->graph, task, item);
	chains->inputs[chains->input_count] = task;
	chains->input_items[chains->input_count++] = item;
	return 0;
}

/* A read follows the last write. A write follows the reads since then or, if none, that write. */
static int order_use(struct work *work, uint32_t task, const struct use *use)
{
	uint32_t *writer = &work->writer[use->item], *reader = &work->reader[use->item];
	uint32_t index = use - work->graph->uses;
	int err = 0;

	if (*writer == NONE && *reader == NONE && mode_reads(use->mode))
		err = note_input(work, task, use->item);
	else if (*writer != NONE && (*reader == NONE || !mode_writes(use->mode)))
		err = edges_add(&work->edges, *writer, task);
	if (!mode_writes(use->mode)) {
		work->user[index] = task;
		work->next_reader[index] = *reader;
		*reader = index;
		return err;
	}
	for (; *reader != NONE && !err; *reader = work->next_reader[*reader])
		err = edges_add(&work->edges, work->user[*reader], task);
	*writer = task;
	return err;
}

static int gather_edges(struct work *work)
{
	const struct cumoor_graph *graph = work->graph;
	int err = 0;

	for (uint32_t task = 0; task < graph->task_count; task++)
		task_for_each_use(use, graph, &graph->tasks[task])
			err = err ? err : order_use(work, task, use);
	for (size_t i = 0; i < graph->edges.count && !err; i++)
		err = edges_add(&work->edges, graph->edges.items[i].before,
				graph->edges.items[i].after);
	return err;
}

static int link_edges(struct work *work)
{
	struct chains *chains = work->chains;
	size_t tasks = work->graph->task_count;

	adjacency_free(&chains->parents);
	adjacency_free(&chains->children);
	if (adjacency_build(&chains->parents, &work->edges, tasks, false))
		return -ENOMEM;
	return adjacency_build(&chains->children, &work->edges, tasks, true);
}

/* Every task that could not be sorted has such a parent, so going up comes round to a cycle. */
static int fail_cycle(struct work *work)
{
	uint32_t task = 0, *came_from = work->path;

	while (work->rank[task] != NONE)
		task++;
	while (came_from[task] == NONE) {
		for_each_adjacent(parent, &work->chains->parents, task)
			if (work->rank[*parent] == NONE)
				came_from[task] = *parent;
		task = came_from[task];
	}
	return fail(-ELOOP, "task \"%s\" is in a cycle: it must run both before and after \"%s\"",
		    task_name(work->graph, task), task_name(work->graph, came_from[task]));
}

static int sort(struct work *work)
{
	const struct chains *chains = work->chains;
	uint32_t tasks = work->graph->task_count, count = 0, *waiting = work->tail;

	for (uint32_t task = 0; task < tasks; task++) {
		waiting[task] = degree(&chains->parents, task);
		if (!waiting[task])
			work->sorted[count++] = task;
	}
	for (uint32_t done = 0; done < count; done++) {
		work->rank[work->sorted[done]] = done;
		for_each_adjacent(child, &chains->children, work->sorted[done])
			if (!--waiting[*child])
				work->sorted[count++] = *child;
	}
	return count == tasks ? 0 : fail_cycle(work);
}

/* Of a task's parents on one path the latest stands for the rest, as past a skip connection. */
static void thin_edges_of(struct work *work, uint32_t task)
{
	const struct adjacency *parents = &work->chains->parents;

	work->path[task] = task;
	for_each_adjacent(parent, parents, task) {
		uint32_t *latest = &work->latest[work->path[*parent]];

		if (*latest == NONE || work->rank[*parent] > work->rank[*latest])
			*latest = *parent;
	}
	for_each_adjacent(parent, parents, task) {
		uint32_t path = work->path[*parent];

		if (work->latest[path] != *parent)
			continue;
		work->latest[path] = NONE;
		edges_add(&work->edges, *parent, task); /* in place of one that was there */
		if (work->tail[path] == *parent && path < work->path[task])
			work->path[task] = path;
	}
	work->tail[work->path[task]] = task;
}

static void cut_chains(struct work *work)
{
	const struct task *tasks = work->graph->tasks;
	struct chains *chains = work->chains;

	for (size_t i = 0; i < work->graph->task_count; i++) {
		uint32_t task = work->sorted[i];
		uint32_t parent = chains->parents.tasks[chains->parents.start[task]];

		if (degree(&chains->parents, task) == 1 && degree(&chains->children, parent) == 1 &&
		    tasks[parent].dev == tasks[task].dev &&
		    tasks[parent].file == tasks[task].file) {
			chains->next[parent] = task;
			chains->of[task] = chains->of[parent];
		} else {
			chains->of[task] = chains->count++;
		}
	}
}

static int find(struct work *work)
{
	int err = gather_edges(work);

	if (!err)
		err = link_edges(work);
	if (!err)
		err = sort(work);
	if (err)
		return err;
	work->edges.count = 0;
	for (size_t i = 0; i < work->graph->task_count; i++)
		thin_edges_of(work, work->sorted[i]);
	err = link_edges(work);
	if (!err)
		cut_chains(work);
	return err;
}

static uint32_t *carve(uint32_t **pool, size_t count)
{
	*pool += count;
	return *pool - count;
}

static int find_with_scratch(const struct cumoor_graph *graph, struct chains *chains)
{
	size_t tasks = graph->task_count, items = graph->item_count, uses = graph->use_count;
	uint32_t *scratch = indexes_new(5 * tasks + 2 * items + 2 * uses), *pool = scratch;
	struct work work = { .graph = graph, .chains = chains };
	int err;

	if (!scratch)
		return -ENOMEM;
	work.sorted = carve(&pool, tasks);
	work.rank = carve(&pool, tasks);
	work.path = carve(&pool, tasks);
	work.tail = carve(&pool, tasks);
	work.latest = carve(&pool, tasks);
	work.writer = carve(&pool, items);
	work.reader = carve(&pool, items);
	work.next_reader = carve(&pool, uses);
	work.user = carve(&pool, uses);
	err = find(&work);
	free(work.edges.items);
	free(scratch);
	return err;
}

int chains_find(const struct cumoor_graph *graph, struct chains **out)
{
	struct chains *chains = calloc(1, sizeof(*chains));
	int err = -ENOMEM;

	if (!chains)
		return fail_no_memory();
	chains->of = indexes_new(graph->task_count);
	chains->next = indexes_new(graph->task_count);
	chains->inputs = indexes_new(graph->item_count);
	chains->input_items = indexes_new(graph->item_count);
	if (chains->of && chains->next && chains->inputs && chains->input_items)
		err = find_with_scratch(graph, chains);
	if (err)
		chains_free(chains);
	else
		*out = chains;
	return err;
}

void chains_free(struct chains *chains)
{
	if (!chains)
		return;
	adjacency_free(&chains->parents);
	adjacency_free(&chains->children);
	free(chains->of);
	free(chains->next);
	free(chains->inputs);
	free(chains->input_items);
	free(chains);
}
