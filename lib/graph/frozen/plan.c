// SPDX-License-Identifier: MIT
#include "graph/frozen/plan.h"

#include "graph/chains.h"

struct planner {
	const struct cumoor_graph *graph;
	struct plan *plan;
	uint32_t *step_of;		  /* of each task, so far */
	uint32_t ends[MAX_GRAPH_STREAMS]; /* the clock of all steps so far */
	uint32_t open[MAX_GRAPH_STREAMS]; /* chains under way */
	uint32_t *home;			  /* of each chain: its stream */
};

static uint32_t *clock_at(const struct plan *plan, uint32_t step)
{
	return plan->clocks + (size_t)plan->steps[step].chain * plan->width;
}

/* Move @clock on to after @step. */
static void clock_pass(const struct plan *plan, uint32_t *clock, uint32_t step)
{
	const uint32_t *its = clock_at(plan, step);
	uint32_t stream = plan->steps[step].stream;

	for (unsigned int i = 0; i < plan->width; i++)
		clock[i] = max_u64(clock[i], i == stream ? step + 1 : its[i]);
}

/*
 * The best is one whose work the chain waits for anyway, and of those the last to be used, which is
 * a parent's. Failing that, it is the one that has been idle longest.
 */
static uint32_t choose_stream(const struct planner *planner, const uint32_t *clock)
{
	uint32_t best = 0;
	int64_t best_score = INT64_MIN;

	for (uint32_t i = 0; i < planner->plan->width; i++) {
		int64_t end = planner->ends[i], score = end <= clock[i] ? end : -end;

		if (!planner->open[i] && score > best_score) {
			best = i;
			best_score = score;
		}
	}
	return best;
}

/* Only for the last parent on each other stream, and not if @stream has waited for that before. */
static int add_waits(struct planner *planner, uint32_t step, uint32_t stream,
		     const uint32_t *parents)
{
	struct plan *plan = planner->plan;
	const uint32_t *known =
		planner->ends[stream] ? clock_at(plan, planner->ends[stream] - 1) : NULL;
	int err = 0;

	for (uint32_t i = 0; i < plan->width && !err; i++) {
		if (i == stream || parents[i] <= (known ? known[i] : 0))
			continue;
		plan->steps[parents[i] - 1].waiters++;
		err = edges_add(&plan->waits, parents[i] - 1, step);
	}
	return err;
}

static int start_chain(struct planner *planner, uint32_t step, uint32_t task)
{
	struct plan *plan = planner->plan;
	uint32_t *clock = clock_at(plan, step), parents[MAX_GRAPH_STREAMS] = { 0 }, stream;

	for_each_adjacent(parent, &planner->graph->chains->parents, task) {
		uint32_t before = planner->step_of[*parent];
		uint32_t *last = &parents[plan->steps[before].stream];

		*last = max_u64(*last, before + 1);
		clock_pass(plan, clock, before);
	}
	stream = choose_stream(planner, clock);
	if (planner->ends[stream])
		clock_pass(plan, clock, planner->ends[stream] - 1);
	planner->home[plan->steps[step].chain] = stream;
	planner->open[stream]++;
	plan->streams = max_u64(plan->streams, stream + 1);
	return add_waits(planner, step, stream, parents);
}

/* The schedule has no more chains under way than there are streams, unless there is only one. */
static int assign_streams(const struct cumoor_graph *graph, struct plan *plan)
{
	const struct chains *chains = graph->chains;
	autofree uint32_t *scratch = indexes_new(graph->task_count + chains->count);
	struct planner planner = { .graph = graph, .plan = plan, .step_of = scratch };

	if (!scratch)
		return -ENOMEM;
	planner.home = scratch + graph->task_count;
	for (uint32_t step = 0; step < graph->task_count; step++) {
		uint32_t task = plan->schedule->tasks[step], stream;
		int err;

		plan->steps[step].chain = chains->of[task];
		err = starts_chain(chains, task) ? start_chain(&planner, step, task) : 0;
		if (err)
			return err;
		stream = plan->steps[step].stream = planner.home[chains->of[task]];
		planner.step_of[task] = step;
		planner.ends[stream] = step + 1;
		planner.open[stream] -= chains->next[task] == NONE;
	}
	return 0;
}

int plan_new(const struct cumoor_graph *graph, unsigned int width, enum preference preference,
	     struct plan **out)
{
	struct plan *plan = calloc(1, sizeof(*plan) + graph->task_count * sizeof(struct step));
	int err;

	if (!plan)
		return fail_no_memory();
	plan->width = width;
	plan->clocks = calloc(graph->chains->count, width * sizeof(*plan->clocks));
	err = plan->clocks ? schedule_new(graph, width, preference, UINT64_MAX, &plan->schedule)
			   : fail_no_memory();
	if (!err)
		err = assign_streams(graph, plan);
	if (err)
		plan_free(plan);
	else
		*out = plan;
	return err;
}

void plan_free(struct plan *plan)
{
	if (!plan)
		return;
	free(plan->schedule);
	free(plan->waits.items);
	free(plan->clocks);
	free(plan);
}
