// SPDX-License-Identifier: MIT
#include "gc/gc.h"

#include <string.h>

/* From this many timelines on, a new stream takes an idle one. Streams may come and go for ever. */
#define ENOUGH_TIMELINES 64
#define NO_STREAM UINT64_MAX

static pthread_mutex_t creating = PTHREAD_MUTEX_INITIALIZER;

static struct timeline *timeline_add(struct gc *gc)
{
	struct timeline *timeline = timeline_new(gc);

	if (!timeline)
		return NULL;
	timeline->stream_id = NO_STREAM;
	timeline->next = gc->timelines;
	gc->timelines = timeline;
	gc->count++;
	return timeline;
}

static struct gc *gc_new(struct cumoor_device *dev)
{
	struct gc *gc = aligned_alloc(CACHE_LINE, sizeof(*gc));

	if (!gc)
		return NULL;
	memset(gc, 0, sizeof(*gc));
	gc->dev = dev;
	gc->stamps.timed = true;
	pthread_mutex_init(&gc->lock, NULL);
	gc->legacy = timeline_add(gc);
	if (!gc->legacy) {
		free(gc);
		return NULL;
	}
	gc->legacy->attached = CUMOOR_STREAM_LEGACY;
	return gc;
}

int gc_get(struct cumoor_device *dev, struct gc **gc)
{
	if (unlikely(!dev->gc)) {
		pthread_mutex_lock(&creating);
		if (!dev->gc)
			dev->gc = gc_new(dev);
		pthread_mutex_unlock(&creating);
	}
	*gc = dev->gc;
	return *gc ? 0 : fail_no_memory();
}

static bool lock_if_bound(struct timeline *timeline, uint64_t id)
{
	if (!timeline || timeline->stream_id != id)
		return false;
	spin_lock(&timeline->lock);
	if (timeline->stream_id == id)
		return true;
	spin_unlock(&timeline->lock);
	return false;
}

static bool lock_if_idle(struct timeline *timeline)
{
	spin_lock(&timeline->lock);
	if (!timeline->attached && !timeline->users && !timeline_poll(timeline, timeline->issued))
		return true;
	spin_unlock(&timeline->lock);
	return false;
}

static struct timeline *lock_and_bind(struct gc *gc, uint64_t id)
{
	struct timeline *timeline;

	for (timeline = gc->timelines; timeline; timeline = timeline->next)
		if (lock_if_bound(timeline, id))
			return timeline;
	timeline = gc->count < ENOUGH_TIMELINES ? NULL : gc->timelines;
	while (timeline && !lock_if_idle(timeline))
		timeline = timeline->next;
	if (!timeline) {
		timeline = timeline_add(gc);
		if (!timeline)
			return NULL;
		spin_lock(&timeline->lock);
	}
	timeline->stream_id = id;
	return timeline;
}

/* Take the first place that is empty or stale, or failing that the first. */
static void hint_id(struct gc *gc, struct timeline *timeline, uint64_t id)
{
	unsigned int place = gc_hint(id, 0);

	for (unsigned int probe = GC_PROBES; probe--;) {
		const struct timeline *there = gc->by_id[gc_hint(id, probe)];

		if (!there || there == timeline)
			place = gc_hint(id, probe);
	}
	gc->by_id[place] = timeline;
}

void gc_hint_attached(struct gc *gc, struct timeline *timeline)
{
	uintptr_t key = (uintptr_t)timeline->attached;

	for (unsigned int probe = 0; probe < GC_PROBES; probe++) {
		struct timeline *_Atomic *place = &gc->by_handle[gc_hint(key, probe)];
		struct timeline *there = *place;

		if ((!there || there == timeline || !there->attached) &&
		    atomic_compare_exchange_strong(place, &there, timeline))
			return;
	}
}

static int lock_by_id(struct gc *gc, uint64_t id, struct timeline **timeline)
{
	for (unsigned int probe = 0; probe < GC_PROBES; probe++) {
		*timeline = gc->by_id[gc_hint(id, probe)];
		if (lock_if_bound(*timeline, id))
			return 0;
	}
	pthread_mutex_lock(&gc->lock);
	*timeline = lock_and_bind(gc, id);
	if (*timeline)
		hint_id(gc, *timeline, id);
	pthread_mutex_unlock(&gc->lock);
	return *timeline ? 0 : fail_no_memory();
}

int gc_lock(struct gc *gc, cumoor_stream s, struct timeline **timeline, uint64_t *capture)
{
	uint64_t id;
	int err;

	if (capture)
		*capture = 0;
	*timeline = stream_is_legacy(s) ? gc_lock_attached(gc, s) : NULL;
	if (*timeline)
		return 0;

	/* This question comes first: asking a capturing stream for its ID ruins the capture. */
	if (capture)
		err = device_call(gc->dev, stream_capture, s, capture);
	else
		err = device_refuse_capture(gc->dev, s, "this call");
	if (err || (capture && *capture))
		return err;
	err = device_call(gc->dev, stream_id, s, &id);
	return err ? err : lock_by_id(gc, id, timeline);
}

void gc_capture_begin(struct gc *gc)
{
	/* A fence that is missed here is only slow: it passes once the capture has ended. */
	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next) {
		spin_lock(&timeline->lock);
		timeline_cover(timeline, timeline->issued);
		spin_unlock(&timeline->lock);
	}
	gc->announced++;
	/* Wait out any thread that decided to record a late event before it could see that. */
	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next) {
		spin_lock(&timeline->lock);
		spin_unlock(&timeline->lock);
	}
}

void gc_capture_end(struct gc *gc)
{
	gc->announced--;
}
