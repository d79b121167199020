// SPDX-License-Identifier: MIT
#include "graph/profile.h"

#include "buffer/move_stream.h"
#include "gc/timer.h"
#include "graph/adjacency.h"

/* Beyond this many records, those whose streams have passed them give their timers back. */
#define UNREAD 1024

static int profile_new(const struct cumoor_graph *graph, struct profile **out)
{
	struct profile *profile =
		calloc(1, sizeof(*profile) + graph->task_count * sizeof(struct task_times));
	int err;

	if (!profile)
		return fail_no_memory();
	profile->tasks = graph->task_count;
	profile->of = indexes_new(graph->task_count);
	err = profile->of ? 0 : -ENOMEM;
	for (int i = 0; i < MAX_DEVICES && !err; i++) {
		struct cumoor_device *dev = device_if_open(i);
		struct gc *gc;
		cumoor_stream s;

		if (!(graph->devices >> i & 1))
			continue;
		err = gc_get(dev, &gc) ? -ENOMEM : idle_stream(&dev, &s);
		profile->starts[i] = err ? NULL : timer_record(gc, s);
		if (!err)
			err = device_call(dev, stream_sync, s);
	}
	profile->start_ns = now_ns();
	if (err)
		profile_free(profile);
	else
		*out = profile;
	return err;
}

int profile_restart(struct cumoor_graph *graph)
{
	profile_free(graph->profile);
	graph->profile = NULL;
	return graph->options[CUMOOR_GRAPH_TIMING] ? profile_new(graph, &graph->profile) : 0;
}

static void put_timers(struct task_times *record)
{
	for (int phase = 0; record->dev && phase < PHASES; phase++)
		timer_put(record->dev->gc, record->timers[phase]);
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	while (profile->read < profile->count)
		put_timers(&profile->records[profile->read++]);
	for (int i = 0; i < MAX_DEVICES; i++)
		if (profile->starts[i])
			timer_put(device_if_open(i)->gc, profile->starts[i]);
	free(profile->of);
	free(profile);
}

/* Each from the one before, since the driver's differences are only floats. */
static void read_next(struct profile *profile)
{
	struct task_times *record = &profile->records[profile->read++];
	const struct event *before = record->dev ? profile->starts[record->dev->index] : NULL;

	for (int phase = 0; record->dev && record->ran && phase < PHASES; phase++) {
		record->ns[phase] = (phase ? record->ns[phase - 1] : 0) +
				    timer_elapsed(record->dev->gc, before, record->timers[phase]);
		before = record->timers[phase];
	}
	put_timers(record);
}

void profile_note(struct profile *profile, uint32_t task, enum phase phase,
		  const struct stream *stream, int number)
{
	struct task_times *record;

	if (phase == PHASE_WAIT) {
		while (profile->count - profile->read > UNREAD &&
		       !fence_poll(profile->records[profile->read].end))
			read_next(profile);
		profile->of[task] = profile->count;
		profile->records[profile->count++] =
			(struct task_times){ .task = task, .stream = number, .dev = stream->dev };
	}
	record = &profile->records[profile->count - 1];
	if (stream->dev)
		record->timers[phase] = timer_record(stream->dev->gc, stream->handle);
	else
		record->ns[phase] = now_ns() - profile->start_ns;
}

void profile_end(struct profile *profile, struct fence end)
{
	profile->records[profile->count - 1].ran = true;
	profile->records[profile->count - 1].end = end;
}

int profile_finish(const struct cumoor_graph *graph)
{
	struct profile *profile = graph->profile;
	int err = profile ? fence_set_wait(&graph->ends)
			  : fail(-ENODATA, "the graph's last run was not timed: turn "
					   "CUMOOR_GRAPH_TIMING on first");

	assert_held(&graph->lock);
	while (!err && profile->read < profile->count)
		read_next(profile);
	return err;
}

static int timing_of(const struct cumoor_graph *graph, size_t id, struct cumoor_timing *timing)
{
	const struct profile *profile = graph->profile;
	const struct task_times *record;

	if (id >= graph->task_count)
		return fail(-EINVAL, "there is no task %zu: the graph has %zu", id,
			    graph->task_count);
	if (id >= profile->tasks || profile->of[id] == NONE ||
	    !profile->records[profile->of[id]].ran)
		return fail(-ENODATA, "task \"%s\" did not run", task_name(graph, id));
	record = &profile->records[profile->of[id]];
	return struct_copy_out(timing,
			       &(struct cumoor_timing){
				       .struct_size = sizeof(*timing),
				       .start_ns = record->ns[PHASE_WAIT],
				       .wait_ns = record->ns[PHASE_RUN] - record->ns[PHASE_WAIT],
				       .run_ns = record->ns[PHASE_RECORD] - record->ns[PHASE_RUN],
				       .stream = record->stream,
			       });
}

int cumoor_graph_timing(struct cumoor_graph *graph, size_t id, struct cumoor_timing *timing)
{
	int err = graph_lock(graph);

	if (err)
		return err;
	err = profile_finish(graph);
	return graph_unlock(graph, err ? err : timing_of(graph, id, timing));
}
