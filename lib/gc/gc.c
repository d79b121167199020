// SPDX-License-Identifier: MIT
#include "gc/gc.h"

#include <string.h>

#include "gc/device_fence.h"
#include "gc/fence.h"
#include "sys/lock.h"
#include "sys/settings.h"

#define IDLE_CANDIDATES 16 /* that a new stream looks at */

/* A thread that has held captures back for this long is inside the driver, and past harming one. */
#define HELD_BACK_NS NS_PER_S
#define HELD_BACK_PAUSE_NS (100 * NS_PER_US)

static struct mutex creating; /* also for reporting captures; before any gc's lock */
static unsigned int reported_captures;

/* Each side raises its own count and then reads the other's, so one of them sees the other. */
static atomic_uint holding_back;

atomic_bool captures_are_reported;
_Thread_local bool thread_assumes_capture;

static struct timeline *timeline_add(struct gc *gc)
{
	struct timeline *timeline = timeline_new(gc);

	if (!timeline)
		return NULL;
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
	gc->announced = gc->covered = reported_captures;
	gc->timers.timed = true;
	gc->legacy = timeline_add(gc);
	gc->all = timeline_new(gc);
	if (!gc->legacy || !gc->all || timeline_index_init(&gc->by_handle) ||
	    timeline_index_init(&gc->by_id)) {
		free(gc->by_handle.table);
		free(gc->all);
		free(gc->legacy);
		free(gc);
		return NULL;
	}
	gc->legacy->attached = CUMOOR_STREAM_LEGACY;
	gc->all->attached = CUMOOR_STREAM_ALL;
	spin_lock(&gc->all->lock);
	timeline_advance(gc->all, FIRST_DEVICE_SEQ - 1);
	spin_unlock(&gc->all->lock);
	return gc;
}

int gc_get(struct cumoor_device *dev, struct gc **gc)
{
	if (unlikely(!dev->gc)) {
		mutex_lock(&creating);
		if (!dev->gc)
			dev->gc = gc_new(dev);
		mutex_unlock(&creating);
	}
	*gc = dev->gc;
	return *gc ? 0 : fail_no_memory();
}

_Static_assert(MAX_DEVICES <= 64, "each device is a bit of gc->peers");

int gc_add_peer(struct cumoor_device *dev, struct cumoor_device *peer)
{
	struct gc *gc;
	int err = gc_get(peer, &gc) ?: gc_get(dev, &gc);

	if (!err)
		gc->peers |= (uint64_t)1 << peer->index;
	return err;
}

/* A timeline's key changes only under its lock. */
static struct timeline *lock_if_bound(struct gc *gc, uint64_t key)
{
	struct timeline *timeline = timeline_index_find(&gc->by_id, BY_ID, key);

	if (!timeline)
		return NULL;
	spin_lock(&timeline->lock);
	if (timeline->links[BY_ID].key == key)
		return timeline;
	spin_unlock(&timeline->lock);
	return NULL;
}

/* What the stream has cached must be anybody's before another stream inherits it. */
static struct fence cache_fence(const struct timeline *timeline)
{
	return (struct fence){ timeline->gc->all, timeline->device_seq };
}

static bool is_unused(const struct timeline *timeline)
{
	const struct gc *gc = timeline->gc;

	return !timeline->attached && !timeline->users &&
	       !(gc->must_stay && gc->must_stay(timeline));
}

static bool lock_if_idle(struct timeline *timeline)
{
	spin_lock(&timeline->lock);
	if (is_unused(timeline) && !timeline_poll(timeline, timeline->issued)) {
		struct fence cache = cache_fence(timeline);

		spin_unlock(&timeline->lock);
		spin_lock(&cache.timeline->lock);
		timeline_poll(cache.timeline, cache.seq);
		spin_unlock(&cache.timeline->lock);
		spin_lock(&timeline->lock);
	}
	if (is_unused(timeline) && timeline->issued <= timeline->passed &&
	    fence_passed(cache_fence(timeline)))
		return true;
	spin_unlock(&timeline->lock);
	return false;
}

static struct timeline *lock_spare(struct gc *gc)
{
	struct timeline *timeline;

	assert_held(&gc->lock);
	for (int i = 0; i < IDLE_CANDIDATES && gc->count >= ENOUGH_TIMELINES; i++) {
		timeline = gc->cursor ? gc->cursor : gc->timelines;
		gc->cursor = timeline->next;
		if (lock_if_idle(timeline))
			return timeline;
	}
	timeline = timeline_add(gc);
	if (timeline)
		spin_lock(&timeline->lock);
	return timeline;
}

static int lock_by_id(struct gc *gc, uint64_t id, struct timeline **timeline)
{
	uint64_t key = stream_key(id);

	*timeline = lock_if_bound(gc, key);
	if (likely(*timeline))
		return 0;
	mutex_lock(&gc->lock);
	*timeline = lock_if_bound(gc, key);
	if (!*timeline && (*timeline = lock_spare(gc))) {
		timeline_index_set(&gc->by_id, BY_ID, *timeline, key);
		(*timeline)->bindings++;
	}
	mutex_unlock(&gc->lock);
	return *timeline ? 0 : fail_no_memory();
}

void gc_note_attachment(struct gc *gc, struct timeline *timeline)
{
	mutex_lock(&gc->lock);
	timeline_index_set(&gc->by_handle, BY_HANDLE, timeline, (uintptr_t)timeline->attached);
	mutex_unlock(&gc->lock);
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

static void cover_now(struct timeline *timeline, uint64_t seq)
{
	spin_lock(&timeline->lock);
	timeline_cover(timeline, max_u64(seq, timeline->issued));
	spin_unlock(&timeline->lock);
}

void captures_hold_back(void)
{
	holding_back++;
}

void captures_let_go(void)
{
	holding_back--;
}

static void wait_while_held_back(void)
{
	uint64_t deadline = now_ns() + HELD_BACK_NS;

	while (holding_back && now_ns() < deadline)
		sleep_ns(HELD_BACK_PAUSE_NS);
}

/* One that is missed here is only slow: its memory stays where it is until the capture has ended.
 */
static void cover_device_fences(struct gc *gc)
{
	uint64_t device_seq = 0;

	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next) {
		spin_lock(&timeline->lock);
		device_seq = max_u64(device_seq, timeline->device_seq);
		spin_unlock(&timeline->lock);
	}
	cover_now(gc->all, device_seq);
}

/*
 * A stream's fence must not be missed, since an acquire has to wait for it. So streams first stop
 * issuing fences that have no event, and only then are those that they have issued covered.
 */
void gc_capture_begin(struct gc *gc)
{
	cover_device_fences(gc);
	gc->announced++;
	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next)
		cover_now(timeline, 0);
	gc->covered++;
	wait_while_held_back();

	/* Wait out any thread that decided on a late event before it could see that. */
	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next) {
		spin_lock(&timeline->lock);
		spin_unlock(&timeline->lock);
		timeline_wait_turn(timeline);
	}
	for (int i = 0; i < device_count(); i++) {
		const struct cumoor_device *dev = device_if_open(i);

		if (dev && dev->gc)
			timeline_wait_turn(dev->gc->all);
	}
}

void gc_capture_end(struct gc *gc)
{
	gc->covered--;
	gc->announced--;
}

void cumoor_captures_report(int change)
{
	mutex_lock(&creating);
	captures_are_reported = true;
	reported_captures += change;
	for (int i = 0; i < MAX_DEVICES && change; i++) {
		struct gc *gc = device_if_known(i) ? device_if_known(i)->gc : NULL;

		if (gc && change > 0)
			gc_capture_begin(gc);
		else if (gc)
			gc_capture_end(gc);
	}
	mutex_unlock(&creating);
}

static void pass_all(struct timeline *timeline)
{
	spin_lock(&timeline->lock);
	timeline_advance(timeline, timeline->upcoming);
	spin_unlock(&timeline->lock);
}

void gc_context_lost(struct gc *gc)
{
	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next) {
		pass_all(timeline);
		if (timeline == gc->legacy)
			continue;
		spin_lock(&timeline->lock);
		timeline->attached = NULL;
		timeline->attachments = 0;
		spin_unlock(&timeline->lock);
		gc_note_attachment(gc, timeline);
	}
	pass_all(gc->all);
	gc->joiner = NULL;
	events_forget(&gc->events);
	events_forget(&gc->timers);
}
