/* SPDX-License-Identifier: MIT */
/* A device's timelines, and finding the one for a stream. */
#ifndef CUMOOR_GC_GC_H
#define CUMOOR_GC_GC_H

#include <pthread.h>

#include "gc/timeline.h"

#define GC_HINTS 256
#define GC_PROBES 4

struct gc {
	struct cumoor_device *dev;
	struct timeline *legacy;
	atomic_uint announced; /* captures under way */
	atomic_uint deferred;  /* functions waiting to run */

	/* Caches, read with no lock. What they give is checked under the timeline's lock. */
	struct timeline *_Atomic by_handle[GC_HINTS];
	struct timeline *_Atomic by_id[GC_HINTS];

	pthread_mutex_t lock; /* for binding timelines to streams; before any timeline's */
	struct timeline *_Atomic timelines;
	unsigned int count;

	_Alignas(CACHE_LINE) struct event_pool events, stamps;
	atomic_uint metered; /* transfers that are not counted yet */
};

int gc_get(struct cumoor_device *dev, struct gc **gc);

static inline bool stream_is_legacy(cumoor_stream s)
{
	return (uintptr_t)s <= (uintptr_t)CUMOOR_STREAM_LEGACY;
}

static inline unsigned int gc_hint(uint64_t key, unsigned int probe)
{
	return ((unsigned int)(key * 0x9e3779b97f4a7c15ULL >> 56) + probe) % GC_HINTS;
}

/* With no driver call: the locked timeline of @s if that is attached. NULL proves nothing. */
static always_inline struct timeline *gc_lock_attached(struct gc *gc, cumoor_stream s)
{
	if (stream_is_legacy(s)) {
		spin_lock(&gc->legacy->lock);
		return gc->legacy;
	}
	for (unsigned int probe = 0; probe < GC_PROBES; probe++) {
		struct timeline *timeline = gc->by_handle[gc_hint((uintptr_t)s, probe)];

		if (!timeline)
			break;
		if (timeline->attached != s)
			continue;
		spin_lock(&timeline->lock);
		if (likely(timeline->attached == s))
			return timeline;
		spin_unlock(&timeline->lock);
	}
	return NULL;
}

/*
 * Lock the timeline of any stream. If @s is capturing, this gives the capture's ID and no
 * timeline; with a NULL @capture that is -ENOTSUP.
 */
int gc_lock(struct gc *gc, cumoor_stream s, struct timeline **timeline, uint64_t *capture);

/* Let gc_lock_attached() find @timeline, which has just been attached. */
void gc_hint_attached(struct gc *gc, struct timeline *timeline);

/* Before a capture begins: record every late event now, and no more until gc_capture_end(). */
void gc_capture_begin(struct gc *gc);
void gc_capture_end(struct gc *gc);

#endif
