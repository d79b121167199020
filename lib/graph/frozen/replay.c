// SPDX-License-Identifier: MIT
/* Running a frozen graph. */

#include "graph/frozen/frozen.h"
#include "graph/prepare.h"
#include "graph/task.h"
#include "pool/use.h"

static int launch_watched(const struct cumoor_graph *graph, uint32_t step, struct stream *stream)
{
	const struct frozen *frozen = graph->frozen;
	uint32_t task = frozen->plan->schedule->tasks[step];
	int err;

	task_watch(graph, task, PHASE_WAIT, stream, 0);
	task_watch(graph, task, PHASE_RUN, stream, 0);
	err = device_call(frozen->dev, graph_launch, frozen->recordings[step], stream->handle);
	task_watch(graph, task, PHASE_RECORD, stream, 0);
	if (graph->profile)
		profile_end(graph->profile, stream_fence(stream));
	if (!err && graph->options[CUMOOR_GRAPH_DEBUG])
		err = device_call(frozen->dev, stream_sync, stream->handle);
	task_watch(graph, task, PHASES, stream, 0);
	return err ? fail_within(err, "task \"%s\"", task_name(graph, task)) : 0;
}

static int launch(const struct cumoor_graph *graph, struct stream *stream)
{
	const struct frozen *frozen = graph->frozen;
	int err = 0;

	if (!frozen->watched)
		return device_call(frozen->dev, graph_launch, frozen->recordings[0],
				   stream->handle);
	for (uint32_t step = 0; step < graph->task_count && !err; step++)
		err = launch_watched(graph, step, stream);
	return err;
}

/* The program may have suspended them, and a launch would then fault. */
static int check_memory(const struct frozen *frozen)
{
	int err = 0;

	for (size_t i = 0; i < frozen->count && !err; i++)
		err = range_check(frozen->acquires[i].ptr, 1);
	return err;
}

/* graph->ends has room for one more. */
static int replay_on(struct cumoor_graph *graph, struct stream *stream)
{
	const struct frozen *frozen = graph->frozen;
	struct fence end;
	int err = check_memory(frozen) ?: stream_wait_all(stream, &graph->ends);

	if (!err)
		err = acquire_all(stream, frozen->taken, frozen->count);
	if (err)
		return fail_within(err, "the frozen graph's buffers");
	err = launch(graph, stream);
	end = stream_fence(stream);
	for (size_t i = 0; i < frozen->count; i++) {
		struct acquire *acquire = &frozen->acquires[i];

		buffer_lock(acquire->buffer);
		acquire_end(acquire, end, err);
		buffer_unlock(acquire->buffer);
	}
	graph->ends.count = 0;
	fence_set_add(&graph->ends, end);
	return err;
}

/* For a caller on another device or the host. Where a stream cannot wait for the end, we do. */
static int replay_elsewhere(struct cumoor_graph *graph, struct stream *caller)
{
	struct error_text why;
	struct stream own;
	int waited, err = stream_open(&own, graph->frozen->dev, graph->frozen->stream);

	if (!err)
		err = stream_wait(&own, stream_fence(caller)) ?: replay_on(graph, &own);
	stream_close(&own);
	if (err)
		error_save(&why);
	waited = stream_wait_all(caller, &graph->ends) ? fence_set_wait(&graph->ends)
						       : stream_finish_waits(caller);
	if (err)
		error_restore(&why);
	return err ? err : waited;
}

int frozen_replay(struct cumoor_graph *graph, struct stream *caller)
{
	int err = graph_check_inputs(graph) ?: fence_set_reserve(&graph->ends, 1);

	assert_held(&graph->lock);
	if (!err)
		err = profile_restart(graph);
	if (err)
		return err;
	return caller->dev == graph->frozen->dev ? replay_on(graph, caller)
						 : replay_elsewhere(graph, caller);
}
