// SPDX-License-Identifier: MIT
#include "gc/timeline.h"

#include <string.h>

#include "gc/device_fence.h"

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
	list_init(&timeline->roster_link);
	list_init(&timeline->deferred);
	list_init(&timeline->metered);
	timeline->upcoming = 1;
	timeline->gc = gc;
	timeline->number = numbers++;
	return timeline;
}

void timeline_advance(struct timeline *timeline, uint64_t seq)
{
	assert_held(&timeline->lock);
	while (timeline->oldest && timeline->oldest->seq <= seq) {
		struct event *event = timeline->oldest;

		timeline->oldest = event->next;
		timeline->events--;
		event_put(&timeline->gc->events, event);
	}
	timeline->recorded = max_u64(timeline->recorded, seq);
	timeline->passed = max_u64(timeline->passed, seq);
	if (timeline->upcoming <= seq)
		timeline->upcoming = seq + 1;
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

static void turn_lock(struct timeline *timeline)
{
	assert_held(&timeline->lock);
	if (mutex_trylock(&timeline->turn))
		return;
	timeline_unlock_awhile(timeline);
	mutex_lock(&timeline->turn);
	timeline_relock(timeline);
}

/* Returns @err. */
static int turn_unlock(struct timeline *timeline, int err)
{
	mutex_unlock(&timeline->turn);
	return err;
}

void timeline_wait_turn(struct timeline *timeline)
{
	mutex_lock(&timeline->turn);
	mutex_unlock(&timeline->turn);
}

/* From the nearer end, since a stream that lags may have very many. */
struct event *timeline_hold_event(struct timeline *timeline, uint64_t seq)
{
	struct event *event = timeline->oldest;

	assert_held(&timeline->lock);
	if (excess(seq, event->seq) > timeline->newest->seq - seq)
		for (event = timeline->newest;
		     event != timeline->oldest && event->prev->seq >= seq;)
			event = event->prev;
	while (event->seq < seq)
		event = event->next;
	event->references++;
	return event;
}

/* Ask about the event that covers @seq, which is recorded. */
static int query(struct timeline *timeline, uint64_t seq)
{
	struct event *event;
	int err;

	if (seq <= timeline->passed)
		return 0;
	event = timeline_hold_event(timeline, seq);
	seq = event->seq; /* now, since the event may be moving to a later point */
	timeline_unlock_awhile(timeline);
	err = device_call(timeline->gc->dev, event_query, event->handle);
	timeline_relock(timeline);
	if (!err)
		timeline_advance(timeline, seq);
	event_put(&timeline->gc->events, event);
	return err;
}

static void recycle_old_events(struct timeline *timeline)
{
	const struct event *event = timeline->oldest;

	if (++timeline->records % QUERY_EVERY || timeline->events < 2 * QUERY_EVERY)
		return;
	for (unsigned int i = 0; i < min_u64(timeline->events, MAX_EVENTS) - QUERY_EVERY; i++)
		event = event->next;
	query(timeline, event->seq);
}

/* A reference to the newest event, if that is to move; else NULL. */
static struct event *hold_movable_event(struct timeline *timeline)
{
	struct event *newest = timeline->newest;

	if (timeline->events < MAX_EVENTS || newest->exact || newest->references > 1)
		return NULL;
	newest->references++;
	return newest;
}

static void append_event(struct timeline *timeline, struct event *event)
{
	event->references++;
	event->next = NULL;
	event->prev = timeline->newest;
	if (timeline->events++)
		timeline->newest->next = event;
	else
		timeline->oldest = event;
	timeline->newest = event;
}

/* Fences that are issued while the driver is called get the next number. */
static int record(struct timeline *timeline, cumoor_stream s, bool exact)
{
	struct gc *gc = timeline->gc;
	struct event *event;
	uint64_t seq;
	int err;

	assert_held(&timeline->turn);
	recycle_old_events(timeline);
	event = hold_movable_event(timeline);
	seq = timeline->upcoming++;
	timeline_unlock_awhile(timeline);
	err = event ? 0 : event_get(&gc->events, gc->dev, &event);
	if (!err && timeline == gc->all)
		err = device_fence_record(gc, event->handle);
	else if (!err)
		err = device_call(gc->dev, event_record, event->handle, s);
	timeline_relock(timeline);
	if (!err) {
		if (!timeline->events || timeline->newest != event)
			append_event(timeline, event);
		event->exact = exact;
		event->seq = seq;
		timeline->recorded = seq;
		timeline->issued = max_u64(timeline->issued, seq);
	}
	if (event)
		event_put(&gc->events, event);
	return err;
}

int timeline_record(struct timeline *timeline, cumoor_stream s, bool exact)
{
	turn_lock(timeline);
	return turn_unlock(timeline, record(timeline, s, exact));
}

int timeline_fence(struct timeline *timeline, cumoor_stream s, uint64_t *seq)
{
	const struct gc *gc = timeline->gc;
	int err;

	/* During a capture an attached stream could join it before a late event is recorded. */
	if (!gc || timeline == gc->legacy || timeline == gc->all ||
	    (timeline->attached && !gc->announced)) {
		*seq = timeline_issue(timeline);
		return 0;
	}
	err = timeline_record(timeline, s, false);
	*seq = timeline->recorded;
	return err;
}

/* The legacy stream cannot capture, but says so while a stream that it would block does. */
static int refuse_capture(const struct timeline *timeline)
{
	const struct cumoor_device *dev = timeline->gc->dev;
	uint64_t capture;
	int err = dev->ops->stream_capture(dev->ctx, timeline->attached, &capture);

	assert_held(&timeline->turn);
	return err == -ENOTSUP || (!err && capture) ? -EBUSY
						    : device_result(dev, "stream_capture", err);
}

bool timeline_is_capturing(struct timeline *timeline)
{
	bool capturing;

	if (!timeline->attached)
		return false;
	mutex_lock(&timeline->turn);
	capturing = timeline->attached && refuse_capture(timeline) == -EBUSY;
	turn_unlock(timeline, 0);
	return capturing;
}

bool timeline_may_cover(const struct timeline *timeline, uint64_t seq)
{
	const struct gc *gc = timeline->gc;

	if (seq <= timeline->recorded || !gc)
		return seq <= timeline->recorded;
	if (timeline == gc->all)
		return !gc_has_capture(gc) && !gc->fence_refused;
	return !gc->covered || timeline == gc->legacy;
}

/* An event recorded now would take microseconds to pass on an idle stream. */
static int record_unless_idle(struct timeline *timeline)
{
	uint64_t seq = timeline->upcoming++;
	bool idle;
	int err;

	timeline_unlock_awhile(timeline);
	err = refuse_capture(timeline);
	idle = !err && !device_call(timeline->gc->dev, stream_query, timeline->attached);
	timeline_relock(timeline);
	if (idle)
		timeline_advance(timeline, seq);
	return err || idle ? err : record(timeline, timeline->attached, false);
}

uint64_t timeline_now(struct timeline *timeline)
{
	uint64_t seq;

	if (!timeline->attached)
		return timeline->issued;
	seq = timeline_issue(timeline);
	/* As in timeline_fence(). */
	if (timeline->gc->announced && timeline != timeline->gc->all &&
	    timeline != timeline->gc->legacy) {
		turn_lock(timeline);
		turn_unlock(timeline, timeline->attached ? record_unless_idle(timeline) : 0);
	}
	return seq;
}

static int cover(struct timeline *timeline, uint64_t seq)
{
	int err;

	if (seq <= timeline->recorded)
		return 0;
	if (thread_assumes_capture)
		err = -EBUSY;
	else if (timeline->gc && timeline == timeline->gc->all)
		err = gc_has_capture(timeline->gc) ? -EBUSY
						   : record(timeline, CUMOOR_STREAM_ALL, false);
	else
		err = timeline_may_cover(timeline, seq) ? record_unless_idle(timeline) : -EBUSY;
	return err == -EBUSY ? fail(err, "the memory is held by a graph or by a capture under way")
			     : err;
}

int timeline_cover(struct timeline *timeline, uint64_t seq)
{
	if (seq <= timeline->recorded)
		return 0;
	turn_lock(timeline);
	return turn_unlock(timeline, cover(timeline, seq));
}

int timeline_detach(struct timeline *timeline)
{
	cumoor_stream s;
	int err = 0;

	turn_lock(timeline);
	s = timeline->attached;
	if (s && !timeline->attachments) {
		timeline->attached = NULL;
		timeline_issue(timeline);
		err = record(timeline, s, false);
		if (err)
			timeline->attached = s;
	}
	return turn_unlock(timeline, err);
}

int timeline_sync(struct timeline *timeline)
{
	uint64_t seq;
	int err;

	turn_lock(timeline);
	if (!timeline->attached || timeline == timeline->gc->all)
		return turn_unlock(timeline, -EIO);
	seq = timeline->upcoming++;
	timeline_unlock_awhile(timeline);
	err = device_call(timeline->gc->dev, stream_sync, timeline->attached);
	timeline_relock(timeline);
	if (!err)
		timeline_advance(timeline, seq);
	return turn_unlock(timeline, err);
}

int timeline_poll(struct timeline *timeline, uint64_t seq)
{
	uint64_t reachable;
	int uncovered = 0, err;

	assert_held(&timeline->lock);
	/* A poll does not wait for another thread's driver call. */
	if (seq > timeline->recorded)
		uncovered = !mutex_trylock(&timeline->turn)
				    ? -EAGAIN
				    : turn_unlock(timeline, cover(timeline, seq));
	reachable = min_u64(seq, timeline->recorded);
	err = query(timeline, reachable);
	while (err == -EAGAIN && timeline->oldest && timeline->oldest->seq < reachable)
		if (query(timeline, timeline->oldest->seq))
			break;
	return err ? err : uncovered;
}

void *timeline_take_due(struct timeline *timeline, struct list *waiters)
{
	struct waiter *first;

	spin_lock(&timeline->lock);
	first = list_entry(waiters->next, waiters, first, link);
	if (first)
		timeline_poll(timeline, first->seq);
	first = list_entry(waiters->next, waiters, first, link);
	if (first && first->seq <= timeline->passed)
		list_remove(&first->link);
	else
		first = NULL;
	spin_unlock(&timeline->lock);
	return first;
}
