// SPDX-License-Identifier: MIT
#include "gc/fence.h"

#include "gc/device_fence.h"
#include "sys/containers/array.h"

#define FIRST_PAUSE_NS (10 * NS_PER_US)
#define LONGEST_PAUSE_NS (500 * NS_PER_US)

int fence_record(struct cumoor_device *dev, cumoor_stream s, struct fence *fence)
{
	struct timeline *timeline;
	struct gc *gc;
	int err = gc_get(dev, &gc);

	if (!err)
		err = gc_lock(gc, s, &timeline, NULL);
	if (err)
		return err;
	err = timeline_record(timeline, s, true);
	if (!err)
		*fence = (struct fence){ timeline, timeline->recorded };
	spin_unlock(&timeline->lock);
	return err;
}

int fence_after(struct cumoor_device *dev, cumoor_stream s, struct fence *fence)
{
	struct gc *gc;
	int err;

	if (s != CUMOOR_STREAM_ALL)
		return fence_record(dev, s, fence);
	err = device_fence_check(dev) ?: gc_get(dev, &gc);
	if (err)
		return err;
	/* Issued, so that it gets its event before a capture rules that out. */
	spin_lock(&gc->all->lock);
	*fence = (struct fence){ gc->all, timeline_issue(gc->all) };
	spin_unlock(&gc->all->lock);
	return 0;
}

static int poll_own_timeline(struct fence fence, struct fence *end)
{
	int err;

	spin_lock(&fence.timeline->lock);
	err = timeline_poll(fence.timeline, fence.seq);
	*end = fence.timeline->end;
	spin_unlock(&fence.timeline->lock);
	return err;
}

int fence_poll(struct fence fence)
{
	struct fence end = { 0 };
	int err = fence_passed(fence) ? 0 : poll_own_timeline(fence, &end);

	if (!err || !end.seq)
		return err;
	err = poll_own_timeline(end, &end);
	if (!err) {
		spin_lock(&fence.timeline->lock);
		timeline_advance(fence.timeline, fence.seq);
		spin_unlock(&fence.timeline->lock);
	}
	return err;
}

int fence_poll_for(struct fence fence, uint64_t patience_ns)
{
	uint64_t start = now_ns(), pause_ns = FIRST_PAUSE_NS;
	int err;

	while ((err = fence_poll(fence)) == -EAGAIN && now_ns() - start < patience_ns) {
		sleep_ns(pause_ns);
		pause_ns = min_u64(2 * pause_ns, LONGEST_PAUSE_NS);
	}
	return err;
}

/* A reference to the event that covers @fence, or NULL if it has passed. */
static int event_hold(struct fence *fence, struct event **event)
{
	int err;

	*event = NULL;
	if (fence_passed(*fence))
		return 0;
	spin_lock(&fence->timeline->lock);
	err = timeline_cover(fence->timeline, fence->seq);
	if (!err && !fence_passed(*fence)) {
		*event = timeline_hold_event(fence->timeline, fence->seq);
		fence->seq = (*event)->seq; /* all that the event is sure to cover */
	}
	spin_unlock(&fence->timeline->lock);
	return err;
}

static void event_drop(struct fence fence, struct event *event, bool passed)
{
	spin_lock(&fence.timeline->lock);
	if (passed)
		timeline_advance(fence.timeline, fence.seq);
	event_put(&fence.timeline->gc->events, event);
	spin_unlock(&fence.timeline->lock);
}

int fence_wait_on(struct fence fence, struct cumoor_device *dev, cumoor_stream s)
{
	struct event *event;
	int err = event_hold(&fence, &event);

	if (!event)
		return err;
	err = device_call(dev, stream_wait, s, event->handle);
	event_drop(fence, event, false);
	return err;
}

static int wait_for_stream(struct timeline *timeline)
{
	int err;

	spin_lock(&timeline->lock);
	err = timeline_sync(timeline);
	spin_unlock(&timeline->lock);
	return err;
}

int fence_wait(struct fence fence)
{
	struct event *event;
	int err = event_hold(&fence, &event);

	/* Callers that are out of memory wait in place of noting the fence, so this must work. */
	if (err == -ENOMEM && !wait_for_stream(fence.timeline))
		return 0;
	if (!event)
		return err;
	err = device_call(fence.timeline->gc->dev, event_sync, event->handle);
	event_drop(fence, event, !err);
	return err;
}

int fence_set_reserve(struct fence_set *set, size_t more)
{
	return array_grow(&set->fences, &set->room, set->count + more - 1);
}

struct fence *fence_set_find(const struct fence_set *set, const struct timeline *timeline)
{
	for (size_t i = 0; i < set->count; i++)
		if (set->fences[i].timeline == timeline)
			return &set->fences[i];
	return NULL;
}

bool fence_set_covers(const struct fence_set *set, struct fence fence)
{
	const struct fence *same = fence_set_find(set, fence.timeline);

	return same && same->seq >= fence.seq;
}

int fence_set_add(struct fence_set *set, struct fence fence)
{
	struct fence *same = fence_set_find(set, fence.timeline);

	if (fence_passed(fence))
		return 0;
	if (same)
		same->seq = max_u64(same->seq, fence.seq);
	else if (fence_set_reserve(set, 1))
		return -ENOMEM;
	else
		set->fences[set->count++] = fence;
	return 0;
}

int fence_set_merge(struct fence_set *set, const struct fence_set *other)
{
	int err = 0;

	for (size_t i = 0; i < other->count && !err; i++)
		err = fence_set_add(set, other->fences[i]);
	return err;
}

int fence_set_wait(const struct fence_set *set)
{
	int err = 0;

	/* Even after a failure: the caller may be about to unmap what the other streams use. */
	for (size_t i = 0; i < set->count; i++)
		err = fence_wait(set->fences[i]) ?: err;
	return err;
}

int fence_set_wait_on(const struct fence_set *set, struct cumoor_device *dev, cumoor_stream s)
{
	int err = 0;

	for (size_t i = 0; i < set->count && !err; i++)
		err = fence_wait_on(set->fences[i], dev, s);
	return err;
}

void fence_set_prune(struct fence_set *set)
{
	for (size_t i = set->count; i--;)
		if (fence_passed(set->fences[i]))
			set->fences[i] = set->fences[--set->count];
}

bool fence_set_poll(struct fence_set *set)
{
	bool coming = false;

	for (size_t i = 0; i < set->count; i++)
		coming |= fence_poll(set->fences[i]) == -EAGAIN;
	fence_set_prune(set);
	return coming;
}

void fence_set_free(struct fence_set *set)
{
	free(set->fences);
	*set = (struct fence_set){ 0 };
}
