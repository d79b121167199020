// SPDX-License-Identifier: MIT
#include "graph/run.h"

#include "buffer/acquire.h"
#include "graph/chains.h"
#include "graph/executor.h"
#include "graph/frozen/frozen.h"
#include "graph/lookahead.h"
#include "graph/prepare.h"
#include "graph/profile.h"
#include "graph/task.h"

struct chain {
	struct executor *executor; /* NULL if it never got one */
	struct fence end;
	bool started;
	bool failed; /* a task of its own has, or one that it depends on */
};

struct run {
	struct cumoor_graph *graph;
	struct fence_set behind;  /* the start, and the ends of the run before */
	struct fence_set parents; /* of the chain that is starting */
	struct executors *executors[MAX_DEVICES];
	struct executor host;
	struct chain *chains;
	struct lookahead lookahead;
	bool watched; /* by NVTX or the profile */

	/* Of the task in hand. */
	struct acquire *acquires, **taken;
	struct cumoor_access *accesses;

	int result;
	struct error_text message;
};

static void note_failure(struct run *run, struct chain *chain, uint32_t task, int err)
{
	chain->failed = true;
	if (run->result)
		return;
	run->result = fail_within(err, "task \"%s\"", task_name(run->graph, task));
	error_save(&run->message);
}

static noinline void watch(struct run *run, uint32_t task, const struct executor *executor,
			   enum phase phase)
{
	task_watch(run->graph, task, phase, &executor->stream, executor->number);
}

static int chain_place(struct run *run, struct chain *chain, uint32_t head)
{
	const struct cumoor_graph *graph = run->graph;
	const struct cumoor_device *dev = graph->tasks[head].dev;
	struct executor *executor = &run->host;
	int err = 0;

	run->parents.count = 0;
	for_each_adjacent(task, &graph->chains->parents, head) {
		const struct chain *parent = &run->chains[graph->chains->of[*task]];

		chain->failed |= parent->failed;
		err = err ? err : fence_set_add(&run->parents, parent->end);
	}
	if (err || chain->failed)
		return err;
	if (dev)
		err = executor_choose(run->executors[dev->index],
				      graph->options[CUMOOR_GRAPH_SKIP_BUSY], &run->parents,
				      &executor);
	if (err)
		return err;
	chain->executor = executor;
	executor->open++;
	return 0;
}

/* A chain with parents is after the start of the run through them. */
static int chain_wait(struct run *run, struct executor *executor, uint32_t head)
{
	struct stream *stream = &executor->stream;
	int err = stream_wait_all(stream, &run->parents);

	if (!err && !executor->started && !degree(&run->graph->chains->parents, head)) {
		stream->behind = NULL;
		err = stream_wait_all(stream, &run->behind);
		stream->behind = &run->behind;
	}
	if (!err && !stream->dev)
		err = stream_finish_waits(stream);
	executor->started |= !err;
	return err;
}

static void chain_end(struct run *run, struct chain *chain, uint32_t last)
{
	struct executor *executor = chain->executor;
	int err;

	executor->open--;
	if (!executor->stream.dev)
		return;
	executor->end = chain->end = stream_fence(&executor->stream);
	stream_cover(&executor->stream, chain->end.seq);
	if (!run->graph->options[CUMOOR_GRAPH_DEBUG])
		return;
	err = device_call(executor->stream.dev, stream_sync, executor->stream.handle);
	if (err)
		note_failure(run, chain, last, fail_within(err, "in the chain that it ends"));
}

static int task_acquire(struct run *run, const struct task *task, struct stream *stream)
{
	const struct cumoor_graph *graph = run->graph;
	const struct use *uses = graph->uses + task->first_use;
	int err;

	for (uint32_t i = 0; i < task->use_count; i++) {
		run->acquires[i].buffer = graph->items[uses[i].item].buffer;
		run->acquires[i].mode = uses[i].mode;
	}
	err = acquire_all(stream, run->taken, task->use_count);
	for (uint32_t i = 0; i < task->argument_count && !err; i++) {
		struct argument argument = graph->arguments[task->first_argument + i];
		const struct acquire *acquire = &run->acquires[argument.use];

		run->accesses[i] =
			(struct cumoor_access){ acquire->buffer, argument.mode, acquire->ptr };
	}
	return err;
}

static struct fence task_release(struct run *run, const struct task *task, struct stream *stream,
				 int err)
{
	const struct cumoor_graph *graph = run->graph;
	struct fence fence = stream_fence(stream);

	for (uint32_t i = 0, use = task->first_use; i < task->use_count; i++, use++) {
		struct acquire *acquire = &run->acquires[i];
		bool dies = graph->schedule->dies[use] &&
			    graph->items[graph->uses[use].item].lifetime == TEMPORARY;

		buffer_lock(acquire->buffer);
		if (dies)
			acquire_release_and_discard(acquire, fence);
		else
			acquire_end(acquire, fence, err);
		buffer_unlock(acquire->buffer);
	}
	return fence;
}

/* Once its buffers are acquired. */
static void task_run(struct run *run, uint32_t id, struct executor *executor)
{
	const struct task *task = &run->graph->tasks[id];
	struct fence fence;
	int err;

	if (unlikely(run->watched))
		watch(run, id, executor, PHASE_RUN);
	err = task_call(task, run->accesses, executor->stream.handle);
	if (unlikely(run->watched))
		watch(run, id, executor, PHASE_RECORD);
	if (unlikely(err))
		note_failure(run, &run->chains[run->graph->chains->of[id]], id, err);
	fence = task_release(run, task, &executor->stream, err);
	if (unlikely(run->graph->profile))
		profile_end(run->graph->profile, fence);
}

/* Count down the uses of a task that has run, or that never will. */
static void task_pass(struct run *run, uint32_t step, bool ran)
{
	struct cumoor_graph *graph = run->graph;

	lookahead_pass(&run->lookahead, step);
	if (likely(ran && !graph->consumes))
		return;
	task_for_each_use(use, graph, task_at(graph, step)) {
		struct item *item = &graph->items[use->item];

		if (!graph->schedule->dies[use - graph->uses])
			continue;
		if (item->lifetime == CONSUMED) {
			cumoor_buffer_unref(item->buffer);
			item->buffer = NULL;
		} else if (!ran) {
			cumoor_buffer_discard(item->buffer);
		}
	}
}

/* A task's cost is mostly cache misses, and the launch before it is time to take them in. */
static void warm_up(const struct cumoor_graph *graph, uint32_t step)
{
	if (step + (size_t)2 >= graph->task_count)
		return;
	task_for_each_use(use, graph, task_at(graph, step + 2)) {
		__builtin_prefetch(graph->items[use->item].buffer, 1);
		__builtin_prefetch(&graph->items[use->item].buffer->lock, 1);
	}
}

static void step_run(struct run *run, uint32_t step)
{
	const struct cumoor_graph *graph = run->graph;
	uint32_t id = graph->schedule->tasks[step];
	struct chain *chain = &run->chains[graph->chains->of[id]];
	bool starts = !chain->started, tried, ran;
	int err;

	chain->started = true;
	warm_up(graph, step);
	lookahead_fetch(&run->lookahead, step);
	err = starts ? chain_place(run, chain, id) : 0;
	tried = !err && !chain->failed;
	if (tried && unlikely(run->watched))
		watch(run, id, chain->executor, PHASE_WAIT);
	if (tried && starts)
		err = chain_wait(run, chain->executor, id);
	if (tried && !err)
		err = task_acquire(run, &graph->tasks[id], &chain->executor->stream);
	if (unlikely(err))
		note_failure(run, chain, id, err);
	ran = tried && !err;
	if (ran)
		task_run(run, id, chain->executor);
	if (graph->chains->next[id] == NONE && chain->executor)
		chain_end(run, chain, id);
	task_pass(run, step, ran);
	if (tried && unlikely(run->watched))
		watch(run, id, chain->executor, PHASES);
}

static int run_allocate(struct run *run)
{
	static _Atomic uint64_t runs;
	const struct cumoor_graph *graph = run->graph;
	uint64_t number = ++runs;
	size_t most = graph->most_arguments + 1;

	run->host = (struct executor){ .stream = { .behind = &run->behind }, .number = -1 };
	run->chains = calloc(graph->chains->count + 1, sizeof(*run->chains));
	run->acquires = calloc(most, sizeof(*run->acquires));
	run->taken = calloc(most, sizeof(struct acquire *));
	run->accesses = calloc(most, sizeof(*run->accesses));
	if (!run->chains || !run->acquires || !run->taken || !run->accesses)
		return fail_no_memory();
	for (size_t i = 0; i < most; i++) {
		run->acquires[i].run = number;
		run->taken[i] = &run->acquires[i];
	}
	for (uint64_t left = graph->devices; left; left &= left - 1) {
		int index = __builtin_ctzll(left);

		run->executors[index] = malloc(sizeof(struct executors));
		if (!run->executors[index])
			return fail_no_memory();
		*run->executors[index] = (struct executors){
			.dev = device_if_open(index),
			.count = graph->options[CUMOOR_GRAPH_STREAMS],
			.behind = &run->behind,
		};
	}
	return 0;
}

static void run_free(struct run *run)
{
	for (int i = 0; i < MAX_DEVICES; i++)
		free(run->executors[i]);
	stream_close(&run->host.stream);
	fence_set_free(&run->behind);
	fence_set_free(&run->parents);
	free(run->chains);
	free(run->acquires);
	free(run->taken);
	free(run->accesses);
}

static int run_begin(struct run *run, struct stream *caller)
{
	struct cumoor_graph *graph = run->graph;
	size_t streams =
		(size_t)graph->options[CUMOOR_GRAPH_STREAMS] * __builtin_popcountll(graph->devices);
	int err = run_allocate(run);

	if (!err)
		err = fence_set_reserve(&graph->ends, streams + 1);
	if (!err)
		err = fence_set_merge(&run->behind, &graph->ends);
	if (!err)
		err = fence_set_add(&run->behind, stream_fence(caller));
	if (err)
		return err;
	stream_cover(caller, UINT64_MAX);
	run->watched = graph->options[CUMOOR_GRAPH_TIMING] || graph->options[CUMOOR_GRAPH_NVTX];
	return profile_restart(graph);
}

/* Each stream's last chain is a leaf or comes before one. Where a stream cannot wait, we do. */
static int run_end(struct run *run, struct stream *caller)
{
	struct cumoor_graph *graph = run->graph;
	struct fence_set *ends = &graph->ends;

	fence_set_prune(ends);
	for (uint64_t left = graph->devices; left; left &= left - 1) {
		const struct executors *executors = run->executors[__builtin_ctzll(left)];

		for (unsigned int i = 0; i < executors->count; i++)
			fence_set_add(ends, executors->all[i].end);
	}
	if (stream_wait_all(caller, ends))
		return fence_set_wait(ends);
	return stream_finish_waits(caller);
}

int graph_execute(struct cumoor_graph *graph, struct stream *caller, void (*begun)(void *data),
		  void *data)
{
	struct run run = { .graph = graph };
	uint64_t budget;
	int err = graph_prepare(graph, &budget);

	assert_held(&graph->lock);
	if (err)
		return err;
	err = run_begin(&run, caller);
	if (!err) {
		if (begun)
			begun(data);
		lookahead_begin(&run.lookahead, graph, budget);
		for (uint32_t step = 0; step < graph->task_count; step++)
			step_run(&run, step);
		err = run_end(&run, caller);
	}
	run_free(&run);
	if (run.result)
		error_restore(&run.message);
	return run.result ? run.result : err;
}

int cumoor_graph_run(struct cumoor_graph *graph, struct cumoor_device *dev, cumoor_stream s)
{
	struct stream caller;
	int err = graph_lock(graph);

	if (err)
		return err;
	err = stream_open(&caller, dev, s);
	if (!err)
		err = graph->frozen ? frozen_replay(graph, &caller)
				    : graph_execute(graph, &caller, NULL, NULL);
	stream_close(&caller);
	return graph_unlock(graph, err);
}
