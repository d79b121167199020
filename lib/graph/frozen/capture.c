// SPDX-License-Identifier: MIT
/*
 * Recording a plan. Its streams are made for this, since those that graphs share have other users.
 * Its waits are bare events: a fence would be asked whether it has passed, which ruins a capture.
 */

#include "pool/subpool/capture.h"
#include "graph/frozen/frozen.h"
#include "graph/task.h"
#include "platform/platform.h"

struct recorder {
	const struct cumoor_graph *graph;
	struct frozen *frozen;
	const struct addresses *addresses;
	struct cumoor_device *dev;
	struct account *account;
	cumoor_stream streams[MAX_GRAPH_STREAMS]; /* the capture begins and ends on the first */
	struct event **events; /* of each step that is waited for, with a reference for each wait */
	size_t waits;	       /* of the plan's, so far */
	struct cumoor_access *accesses;
};

/* After a failure, @err, it only drops the events. */
static int queue_waits(struct recorder *recorder, uint32_t step, int err)
{
	const struct plan *plan = recorder->frozen->plan;
	cumoor_stream s = recorder->streams[plan->steps[step].stream];

	while (recorder->waits < plan->waits.count &&
	       plan->waits.items[recorder->waits].after == step) {
		struct event *event = recorder->events[plan->waits.items[recorder->waits++].before];

		if (!event)
			continue;
		if (!err)
			err = device_call(recorder->dev, stream_wait, s, event->handle);
		event_put(&recorder->dev->gc->events, event);
	}
	return err;
}

static int queue_event(struct recorder *recorder, uint32_t step, cumoor_stream s)
{
	uint32_t waiters = recorder->frozen->plan->steps[step].waiters;
	struct event **event = &recorder->events[step];
	int err = waiters ? event_get(&recorder->dev->gc->events, recorder->dev, event) : 0;

	if (err || !waiters)
		return err;
	(*event)->references = waiters;
	return device_call(recorder->dev, event_record, (*event)->handle, s);
}

static void *address_of(const struct recorder *recorder, const struct use *use)
{
	const struct addresses *addresses = recorder->addresses;

	if (recorder->graph->items[use->item].lifetime != TEMPORARY)
		return addresses->kept[use->item];
	return (char *)addresses->temporaries +
	       addresses->layout->offsets[use - recorder->graph->uses];
}

/* A kept buffer is zeroed by the acquire, in those replays before which it has no contents. */
static int zero_temporaries(const struct recorder *recorder, const struct task *task,
			    cumoor_stream s)
{
	const struct cumoor_graph *graph = recorder->graph;
	const uint32_t *previous = recorder->frozen->plan->schedule->previous;
	int err = 0;

	task_for_each_use(use, graph, task) {
		const struct item *item = &graph->items[use->item];

		if (!err && item->lifetime == TEMPORARY && use->mode == CUMOOR_WRITE &&
		    previous[use - graph->uses] == NONE)
			err = device_call(recorder->dev, fill, address_of(recorder, use), 0,
					  item->buffer->size, s);
	}
	return err;
}

static int queue_task(const struct recorder *recorder, const struct task *task, cumoor_stream s)
{
	const struct cumoor_graph *graph = recorder->graph;
	uint64_t capture = 0;
	int err;

	for (uint32_t i = 0; i < task->argument_count; i++) {
		struct argument argument = graph->arguments[task->first_argument + i];
		const struct use *use = &graph->uses[task->first_use + argument.use];

		recorder->accesses[i] =
			(struct cumoor_access){ graph->items[use->item].buffer, argument.mode,
						address_of(recorder, use) };
	}
	err = zero_temporaries(recorder, task, s) ?: task_call(task, recorder->accesses, s);
	if (!err)
		err = device_call(recorder->dev, stream_capture, s, &capture);
	if (!err && (!capture || capture == RUINED_CAPTURE))
		return fail(-ENOTSUP, "its function, or another thread, has made a call that a "
				      "capture does not allow, such as a wait");
	return err;
}

static int queue_steps(struct recorder *recorder, uint32_t from, uint32_t to)
{
	const struct plan *plan = recorder->frozen->plan;
	int err = 0;

	for (uint32_t step = from; step < to; step++) {
		cumoor_stream s = recorder->streams[plan->steps[step].stream];
		uint32_t id = plan->schedule->tasks[step];
		bool has_failed = err;

		err = queue_waits(recorder, step, err);
		if (!err)
			err = queue_task(recorder, &recorder->graph->tasks[id], s)
				      ?: queue_event(recorder, step, s);
		if (err && !has_failed)
			error_prefix("task \"%s\"", task_name(recorder->graph, id));
	}
	return err;
}

/* Have the other streams join the capture or, once they have done their part, have it join them. */
static int link_streams(const struct recorder *recorder, bool fork)
{
	const cumoor_stream *streams = recorder->streams;
	int err = 0;

	for (unsigned int i = 1; i < recorder->frozen->plan->streams && !err; i++)
		err = cumoor_stream_wait(recorder->dev, streams[fork ? i : 0], recorder->dev,
					 streams[fork ? 0 : i]);
	return err;
}

/* From here on, what a task allocates comes from the frozen graph's sub-pool. */
static int bind_pool(const struct recorder *recorder)
{
	struct stream stream;
	int err = stream_lock(recorder->account, recorder->streams[0],
			      pool_of(recorder->frozen->pool), &stream);

	if (!err)
		spin_unlock(&stream.timeline->lock);
	return err;
}

/* It is ended whatever has failed, but the first failure, @err, stays the result. */
static int end_capture(const struct recorder *recorder, int err)
{
	struct frozen *frozen = recorder->frozen;
	void **recording = &frozen->recordings[frozen->recording_count];
	struct error_text first;
	int ended;

	if (err)
		error_save(&first);
	ended = link_streams(recorder, false);
	if (ended && !err)
		error_save(&first);
	err = err ? err : ended;
	ended = device_call(recorder->dev, graph_end, recorder->streams[0], recording);
	frozen->recording_count += !ended;
	if (err)
		error_restore(&first);
	return err ? err : ended;
}

/* cumoor_capture_end() could fail, and leave the capture announced for good. */
static int record(struct recorder *recorder, uint32_t from, uint32_t to)
{
	struct account *account = recorder->account;
	int err;

	gc_capture_begin(account->gc);
	err = device_call(recorder->dev, graph_begin, recorder->streams[0]);
	if (!err) {
		err = bind_pool(recorder) ?: link_streams(recorder, true);
		err = end_capture(recorder, err ? err : queue_steps(recorder, from, to));
	}
	account_lock(account);
	captures_close(pool_of(recorder->frozen->pool));
	account_unlock(account);
	gc_capture_end(account->gc);
	return err;
}

static int record_all(struct recorder *recorder)
{
	struct frozen *frozen = recorder->frozen;
	uint32_t count = recorder->graph->task_count, steps = frozen->watched ? 1 : count;
	int err = account_get(frozen->dev, &recorder->account)
			  ?: cumoor_pool_create(frozen->dev, 0, &frozen->pool);

	for (unsigned int i = 1; i < frozen->plan->streams && !err; i++)
		err = cumoor_stream_create(frozen->dev, &recorder->streams[i]);
	for (uint32_t step = 0; step < count && !err; step += steps)
		err = record(recorder, step, step + steps);
	for (unsigned int i = 1; i < frozen->plan->streams && recorder->streams[i]; i++)
		device_undo(frozen->dev, stream_destroy, recorder->streams[i]);
	return err;
}

int frozen_capture(const struct cumoor_graph *graph, struct frozen *frozen,
		   const struct addresses *addresses)
{
	struct recorder recorder = {
		.graph = graph,
		.frozen = frozen,
		.addresses = addresses,
		.dev = frozen->dev,
		.streams = { frozen->stream },
		.events = calloc(graph->task_count, sizeof(struct event *)),
		.accesses = calloc(graph->most_arguments + 1, sizeof(struct cumoor_access)),
	};
	int err;

	frozen->recordings = calloc(frozen->watched ? graph->task_count : 1, sizeof(void *));
	err = recorder.events && recorder.accesses && frozen->recordings ? record_all(&recorder)
									 : fail_no_memory();
	free(recorder.events);
	free(recorder.accesses);
	return err;
}
