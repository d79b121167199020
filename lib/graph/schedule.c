// SPDX-License-Identifier: MIT
#include "graph/schedule.h"

#include <string.h>

#include "buffer/acquire.h"
#include "graph/chains.h"

/* Beside other chains, one that would hold up this thread starts only when nothing else can. */
#define DEFERRED (1ULL << 63)

/* The search for one order in which a thread can queue the tasks. */
struct interleaving {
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

static int make_ready(struct interleaving *turns, uint32_t task)
{
	struct minheap_node *node = &turns->nodes[task];

	node->key = turns->preference == LAST_READY ? NONE - turns->readied++ : task;
	if (turns->width > 1 && task_blocks(&turns->graph->tasks[task]))
		node->key |= DEFERRED;
	return minheap_add(&turns->ready, node);
}

static void open_chains(struct interleaving *turns)
{
	const struct minheap_node *node;

	while (turns->open_count < turns->width && (node = minheap_first(&turns->ready))) {
		if (node->key & DEFERRED && turns->open_count)
			return;
		turns->open[turns->open_count++] = node - turns->nodes;
		minheap_remove(&turns->ready, node);
	}
}

/* The last first, so that with LAST_READY the first comes out first. */
static int release_children(struct interleaving *turns, uint32_t task)
{
	const struct adjacency *children = &turns->graph->chains->children;
	int err = 0;

	for (uint32_t i = children->start[task + 1]; i-- > children->start[task] && !err;)
		if (!--turns->waiting[children->tasks[i]])
			err = make_ready(turns, children->tasks[i]);
	return err;
}

/* One task of each open chain. */
static int take_turn(struct interleaving *turns, uint32_t **tasks)
{
	unsigned int still_open = 0;
	int err = 0;

	for (unsigned int i = 0; i < turns->open_count && !err; i++) {
		uint32_t task = turns->open[i], next = turns->graph->chains->next[task];

		*(*tasks)++ = task;
		if (next != NONE && turns->preference != AS_ADDED &&
		    (turns->width == 1 || !task_blocks(&turns->graph->tasks[next])))
			turns->open[still_open++] = next;
		else
			err = release_children(turns, task);
	}
	turns->open_count = still_open;
	return err;
}

/* Put every task in @tasks, taking turns among up to @width chains. */
static int interleave_chains(const struct cumoor_graph *graph, unsigned int width,
			     enum preference preference, uint32_t *tasks)
{
	struct interleaving turns = {
		.graph = graph,
		.width = width,
		.preference = preference,
		.waiting = indexes_new(graph->task_count),
		.nodes = calloc(graph->task_count + 1, sizeof(struct minheap_node)),
		.open = indexes_new(width),
	};
	int err = turns.waiting && turns.nodes && turns.open ? 0 : fail_no_memory();

	for (uint32_t task = graph->task_count; task-- && !err;) {
		turns.waiting[task] = degree(&graph->chains->parents, task);
		if (!turns.waiting[task])
			err = make_ready(&turns, task);
	}
	while (!err && (turns.open_count || turns.ready.count)) {
		open_chains(&turns);
		err = take_turn(&turns, &tasks);
	}
	free(turns.waiting);
	free(turns.nodes);
	free(turns.open);
	free(turns.ready.nodes);
	return err;
}

/* A rehearsal of a run in one memory that evicts what is needed latest. */
struct rehearsal {
	const struct cumoor_graph *graph;
	struct schedule *schedule;
	struct resident {
		struct minheap_node node;
		bool here, dirty, evicted, counted;
		bool needed; /* by a later step, while uses are being linked */
	} * items;
	struct minheap idle;
	uint64_t bytes;	    /* here */
	uint64_t unevicted; /* that would be here without a budget */
};

static void link_uses(const struct cumoor_graph *graph, struct schedule *schedule,
		      struct resident *items)
{
	uint32_t *seen = schedule->first;

	memset(seen, 0xff, graph->item_count * sizeof(*seen));
	for (uint32_t step = 0; step < graph->task_count; step++) {
		task_for_each_use(use, graph, &graph->tasks[schedule->tasks[step]]) {
			schedule->previous[use - graph->uses] = seen[use->item];
			seen[use->item] = step;
		}
	}
	memset(seen, 0xff, graph->item_count * sizeof(*seen));
	for (uint32_t step = graph->task_count; step--;) {
		task_for_each_use(use, graph, &graph->tasks[schedule->tasks[step]]) {
			enum lifetime lifetime = graph->items[use->item].lifetime;

			schedule->next[use - graph->uses] = seen[use->item];
			schedule->dies[use - graph->uses] =
				lifetime != KEPT && !items[use->item].needed;
			seen[use->item] = step;
			items[use->item].needed =
				lifetime != TEMPORARY || use->mode != CUMOOR_OVERWRITE;
		}
	}
}

static size_t size_of(const struct rehearsal *rehearsal, const struct resident *item)
{
	return rehearsal->graph->items[item - rehearsal->items].buffer->size;
}

static void arrive(struct rehearsal *rehearsal, const struct use *use)
{
	struct resident *item = &rehearsal->items[use->item];
	size_t size = size_of(rehearsal, item);

	if (item->here)
		minheap_remove(&rehearsal->idle, &item->node);
	else
		rehearsal->bytes += size;
	if (item->evicted && use->mode != CUMOOR_OVERWRITE)
		rehearsal->schedule->cost += size;
	rehearsal->unevicted += item->counted ? 0 : size;
	item->here = item->counted = true;
	item->evicted = false;
	item->dirty |= mode_writes(use->mode);
}

static void make_room(struct rehearsal *rehearsal)
{
	struct minheap_node *node;

	while (rehearsal->bytes > rehearsal->schedule->budget &&
	       (node = minheap_first(&rehearsal->idle))) {
		struct resident *item = container_of(node, struct resident, node);

		minheap_remove(&rehearsal->idle, node);
		rehearsal->bytes -= size_of(rehearsal, item);
		/* A result that is not used again has to leave once in any order. */
		if (item->dirty && node->key)
			rehearsal->schedule->cost += size_of(rehearsal, item);
		*item = (struct resident){ .evicted = true, .counted = true };
	}
}

static int rest(struct rehearsal *rehearsal, const struct use *use)
{
	struct resident *item = &rehearsal->items[use->item];
	size_t index = use - rehearsal->graph->uses;

	if (!rehearsal->schedule->dies[index]) {
		item->node.key = NONE - rehearsal->schedule->next[index];
		return minheap_add(&rehearsal->idle, &item->node);
	}
	rehearsal->bytes -= size_of(rehearsal, item);
	rehearsal->unevicted -= size_of(rehearsal, item);
	*item = (struct resident){ 0 };
	return 0;
}

static int rehearse(const struct cumoor_graph *graph, struct schedule *schedule)
{
	struct resident *items = calloc(graph->item_count + 1, sizeof(*items));
	struct rehearsal rehearsal = { .graph = graph, .schedule = schedule, .items = items };
	int err = 0;

	if (!items)
		return fail_no_memory();
	link_uses(graph, schedule, items);
	for (uint32_t step = 0; step < graph->task_count && !err; step++) {
		const struct task *task = &graph->tasks[schedule->tasks[step]];

		task_for_each_use(use, graph, task)
			arrive(&rehearsal, use);
		schedule->peak = max_u64(schedule->peak, rehearsal.unevicted);
		make_room(&rehearsal);
		task_for_each_use(use, graph, task)
			err = err ? err : rest(&rehearsal, use);
	}
	free(rehearsal.idle.nodes);
	free(items);
	return err;
}

int schedule_new(const struct cumoor_graph *graph, unsigned int width, enum preference preference,
		 uint64_t budget, struct schedule **out)
{
	size_t uses = graph->use_count, indexes = graph->task_count + graph->item_count + 2 * uses;
	struct schedule *schedule =
		calloc(1, sizeof(*schedule) + indexes * sizeof(uint32_t) + uses * sizeof(bool));
	int err;

	if (!schedule)
		return fail_no_memory();
	schedule->first = schedule->tasks + graph->task_count;
	schedule->next = schedule->first + graph->item_count;
	schedule->previous = schedule->next + uses;
	schedule->dies = (bool *)(schedule->previous + uses);
	schedule->budget = budget;
	err = interleave_chains(graph, width, preference, schedule->tasks);
	if (!err)
		err = rehearse(graph, schedule);
	if (err)
		free(schedule);
	else
		*out = schedule;
	return err;
}

/* Put a new schedule in @best if it costs less than the one there. */
static int consider(const struct cumoor_graph *graph, unsigned int width,
		    enum preference preference, uint64_t budget, struct schedule **best)
{
	struct schedule *schedule;
	int err = schedule_new(graph, width, preference, budget, &schedule);

	if (err)
		return err;
	if (*best && (*best)->cost <= schedule->cost) {
		free(schedule);
		return 0;
	}
	schedule->narrowed = *best;
	free(*best);
	*best = schedule;
	return 0;
}

static bool still_suits(const struct schedule *schedule, unsigned int width, uint64_t budget)
{
	if (!schedule || schedule->width != width)
		return false;
	if (!schedule->narrowed && schedule->peak <= min_u64(budget, schedule->budget))
		return true;
	return budget >= schedule->budget && budget - schedule->budget <= schedule->budget / 8;
}

/* The widest order that moves nothing twice or, failing that, the one that moves least. */
int schedule_update(struct cumoor_graph *graph, unsigned int width, uint64_t budget)
{
	struct schedule *best = NULL;
	int err;

	if (still_suits(graph->schedule, width, budget))
		return 0;
	/* A little less, so that a budget that wavers does not have it made anew for each run. */
	budget -= budget / 64;
	err = consider(graph, width, FIRST_ADDED, budget, &best);
	for (unsigned int less = width / 2; less && !err && best->cost; less /= 2)
		err = consider(graph, less, FIRST_ADDED, budget, &best);
	if (!err && best->cost)
		err = consider(graph, 1, AS_ADDED, budget, &best);
	if (!err && best->cost)
		err = consider(graph, 1, LAST_READY, budget, &best);
	if (err) {
		free(best);
		return err;
	}
	best->width = width;
	free(graph->schedule);
	graph->schedule = best;
	return 0;
}
