// SPDX-License-Identifier: MIT
#include "gc/timeline.h"

#include <string.h>

#include "gc/gc.h"

/*
 * A stream that keeps recording asks after every QUERY_EVERY-th event, and from MAX_EVENTS on it
 * moves its newest event instead of taking another.
 */
#define QUERY_EVERY 12
#define MAX_EVENTS 32

struct timeline *timeline_new(struct gc *gc)
{
	static atomic_uint numbers;
	struct timeline *timeline = aligned_alloc(CACHE_LINE, sizeof(*timeline));

	if (!timeline)
		return NULL;
	memset(timeline, 0, sizeof(*timeline));
	list_init(&timeline->deferred);
	list_init(&timeline->metered);
	timeline->gc = gc;
	timeline->number = numbers++;
	return timeline;
}

void timeline_advance(struct timeline *timeline, uint64_t seq)
{
	while (timeline->oldest && timeline->oldest->seq <= seq) {
		struct event *event = timeline->oldest;

		timeline->oldest = event->next;
		timeline->events--;
		event_put(&timeline->gc->events, event);
	}
	timeline->recorded = max_u64(timeline->recorded, seq);
	timeline->passed = max_u64(timeline->passed, seq);
}

void timeline_pass(struct timeline *timeline)
{
	spin_lock(&timeline->lock);
	timeline_advance(timeline, timeline->issued);
	timeline->end = (struct fence){ 0 };
	spin_unlock(&timeline->lock);
}

void timeline_pass_with(struct timeline *timeline, struct fence end)
{
	spin_lock(&timeline->lock);
	timeline->end = end;
	spin_unlock(&timeline->lock);
}

static int query(struct timeline *timeline, const struct event *event)
{
	int err = device_call(timeline->gc->dev, event_query, event->handle);

	if (!err)
		timeline_advance(timeline, event->seq);
	return err;
}

static void recycle_old_events(struct timeline *timeline)
{
	const struct event *event = timeline->oldest;

	if (++timeline->records % QUERY_EVERY || timeline->events < 2 * QUERY_EVERY)
		return;
	for (unsigned int i = 0; i < min_u64(timeline->events, MAX_EVENTS) - QUERY_EVERY; i++)
		event = event->next;
	query(timeline, event);
}

static int record_new_event(struct timeline *timeline, cumoor_stream s)
{
	struct gc *gc = timeline->gc;
	struct event *event;
	int err = event_get(&gc->events, gc->dev, &event);

	if (err)
		return err;
	err = device_call(gc->dev, event_record, event->handle, s);
	if (err) {
		event_put(&gc->events, event);
		return err;
	}
	event->prev = timeline->newest;
	if (timeline->events++)
		timeline->newest->next = event;
	else
		timeline->oldest = event;
	timeline->newest = event;
	return 0;
}

int timeline_record(struct timeline *timeline, cumoor_stream s, bool exact)
{
	const struct event *newest = timeline->newest;
	int err;

	recycle_old_events(timeline);
	if (timeline->events >= MAX_EVENTS && !newest->exact && newest->references == 1)
		err = device_call(timeline->gc->dev, event_record, newest->handle, s);
	else
		err = record_new_event(timeline, s);
	if (err)
		return err;
	timeline->newest->exact = exact;
	timeline->newest->seq = timeline->issued = ++timeline->recorded;
	return 0;
}

int timeline_fence(struct timeline *timeline, cumoor_stream s, uint64_t *seq)
{
	const struct gc *gc = timeline->gc;
	int err = 0;

	/* During a capture an attached stream could join it before a late event is recorded. */
	if (!gc || timeline == gc->legacy || (timeline->attached && !gc->announced))
		timeline_issue(timeline);
	else
		err = timeline_record(timeline, s, false);
	*seq = timeline->issued;
	return err;
}

/* The legacy stream cannot capture, but says so while a stream that it would block does. */
static int refuse_capture(const struct timeline *timeline)
{
	const struct cumoor_device *dev = timeline->gc->dev;
	uint64_t capture;
	int err = dev->ops->stream_capture(dev->ctx, timeline->attached, &capture);

	return err == -ENOTSUP || (!err && capture) ? -EBUSY : err;
}

bool timeline_may_cover(const struct timeline *timeline, uint64_t seq)
{
	const struct gc *gc = timeline->gc;

	return seq <= timeline->recorded || (gc && (!gc->announced || timeline == gc->legacy));
}

uint64_t timeline_now(struct timeline *timeline)
{
	if (!timeline->attached)
		return timeline->recorded;
	if (!timeline_may_cover(timeline, timeline->recorded + 1) && !refuse_capture(timeline) &&
	    !timeline_record(timeline, timeline->attached, false))
		return timeline->recorded;
	return timeline_issue(timeline);
}

int timeline_cover(struct timeline *timeline, uint64_t seq)
{
	int err;

	if (seq <= timeline->recorded)
		return 0;
	err = timeline_may_cover(timeline, seq) ? refuse_capture(timeline) : -EBUSY;
	if (err && err != -EBUSY)
		return device_result(timeline->gc->dev, "stream_capture", err);
	if (err)
		return fail(-EBUSY, "the memory is held by a graph or by a capture under way");
	/* An event recorded now would take microseconds to pass even on an idle stream. */
	if (!device_call(timeline->gc->dev, stream_query, timeline->attached)) {
		timeline_advance(timeline, timeline->issued);
		return 0;
	}
	return timeline_record(timeline, timeline->attached, false);
}

/* From the nearer end, since a stream that lags may have very many. */
struct event *timeline_event(const struct timeline *timeline, uint64_t seq)
{
	struct event *event = timeline->oldest;

	if (excess(seq, event->seq) > timeline->newest->seq - seq)
		for (event = timeline->newest;
		     event != timeline->oldest && event->prev->seq >= seq;)
			event = event->prev;
	while (event->seq < seq)
		event = event->next;
	return event;
}

int timeline_poll(struct timeline *timeline, uint64_t seq)
{
	int uncovered = timeline_cover(timeline, seq), err = 0;
	uint64_t reachable = min_u64(seq, timeline->recorded);

	if (timeline->passed < reachable) {
		const struct event *wanted = timeline_event(timeline, reachable);

		err = query(timeline, wanted);
		while (err == -EAGAIN && timeline->oldest != wanted)
			if (query(timeline, timeline->oldest))
				break;
	}
	return err ? err : uncovered;
}
