/* SPDX-License-Identifier: MIT */
/* A device's timelines, and finding the one for a stream. */
#ifndef CUMOOR_GC_GC_H
#define CUMOOR_GC_GC_H

#include "gc/index.h"
#include "sys/lock.h"

/* From this many timelines on, a new stream takes an idle one. Streams may come and go for ever. */
#define ENOUGH_TIMELINES 64

struct gc {
	struct cumoor_device *dev;
	struct timeline *legacy;
	struct timeline *all;  /* of device fences; not among `timelines` */
	atomic_uint announced; /* captures under way */
	atomic_uint deferred;  /* functions waiting to run */
	struct timeline_index by_handle, by_id;
	/* The pool layer's: whether a locked timeline must stay its stream's, though it is idle. */
	bool (*_Atomic must_stay)(const struct timeline *timeline);

	/* For binding timelines to streams; before any timeline's lock or turn. */
	_Alignas(CACHE_LINE) struct mutex lock;
	struct timeline *_Atomic timelines;
	struct timeline *cursor; /* where the search for an idle one goes on */
	atomic_uint count;

	atomic_uint covered;   /* those of the announced for which every late event is recorded */
	atomic_uint capturing; /* calls under way for a stream that captures, announced or not */
	atomic_bool fence_refused; /* the last device fence was, for a capture that it would ruin */
	_Atomic uint64_t peers;	   /* a bit for each logical device that its device fences cover */
	_Atomic cumoor_stream joiner; /* waits for those */

	_Atomic uint64_t defer_rested_ns; /* see defer_run_at_times() */
	atomic_bool defer_added;

	_Alignas(CACHE_LINE) struct event_pool events, timers;
	atomic_uint metered; /* transfers that are not counted yet */
};

int gc_get(struct cumoor_device *dev, struct gc **gc);

static inline bool stream_is_legacy(cumoor_stream s)
{
	return (uintptr_t)s <= (uintptr_t)CUMOOR_STREAM_LEGACY;
}

/* Whether a capture is known to be under way, which a wait for the whole device would ruin. */
static inline bool gc_has_capture(const struct gc *gc)
{
	return gc->announced || gc->capturing;
}

/*
 * Set while a thread must not ruin even a capture that cumoor was never told of. One could begin
 * just after any check, so it touches no stream, and asks only about events that are recorded.
 */
extern _Thread_local bool thread_assumes_capture;

static inline bool gc_may_have_capture(const struct gc *gc)
{
	return gc_has_capture(gc) || thread_assumes_capture;
}

/* With no driver call: the locked timeline of @s if that is attached. NULL proves nothing. */
static always_inline struct timeline *gc_lock_attached(struct gc *gc, cumoor_stream s)
{
	struct timeline *timeline;

	if (stream_is_legacy(s)) {
		spin_lock(&gc->legacy->lock);
		return gc->legacy;
	}
	timeline = timeline_index_find(&gc->by_handle, BY_HANDLE, (uintptr_t)s);
	if (!timeline)
		return NULL;
	spin_lock(&timeline->lock);
	if (likely(timeline->attached == s))
		return timeline;
	spin_unlock(&timeline->lock);
	return NULL;
}

/*
 * Lock the timeline of any stream. If @s is capturing, this gives the capture's ID and no
 * timeline; with a NULL @capture that is -ENOTSUP.
 */
int gc_lock(struct gc *gc, cumoor_stream s, struct timeline **timeline, uint64_t *capture);

/* Make later device fences of @dev cover @peer too, whose kernels can reach its memory. */
int gc_add_peer(struct cumoor_device *dev, struct cumoor_device *peer);

/* Tell gc_lock_attached() that the unlocked @timeline has been attached or detached. */
void gc_note_attachment(struct gc *gc, struct timeline *timeline);

/* Before a capture begins: record every late event now, and no more until gc_capture_end(). */
void gc_capture_begin(struct gc *gc);
void gc_capture_end(struct gc *gc);

/* Around a check for captures and a call that would ruin one: none is announced in between. */
void captures_hold_back(void);
void captures_let_go(void);

/* Whether every capture of the process is announced, through cumoor_captures_report(). */
extern atomic_bool captures_are_reported;

/* Its streams and events have been destroyed, so every fence has passed. This calls no driver. */
void gc_context_lost(struct gc *gc);

#endif
