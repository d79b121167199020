/* SPDX-License-Identifier: MIT */
/* A fence is a point on a stream. Everything that must wait for a stream holds fences. */
#ifndef CUMOOR_GC_FENCE_H
#define CUMOOR_GC_FENCE_H

#include "gc/timeline.h"

/* A fence after the work now on @s, with an event of its own. */
int fence_record(struct cumoor_device *dev, cumoor_stream s, struct fence *fence);

/* The same, or for CUMOOR_STREAM_ALL a device fence, which gets its event when it is needed. */
int fence_after(struct cumoor_device *dev, cumoor_stream s, struct fence *fence);

/* As last seen; this makes no driver call and takes no lock. */
static inline bool fence_passed(struct fence fence)
{
	return !fence.seq || fence.seq <= fence.timeline->passed;
}

/* 0 if it has passed, -EAGAIN if it is on its way, -EBUSY if a graph or a capture holds it up. */
int fence_poll(struct fence fence);

/* The same, but -EAGAIN only after @patience_ns. Nothing waits inside the driver. */
int fence_poll_for(struct fence fence, uint64_t patience_ns);

/* Make later work on @s, a stream of @dev, wait for it. */
int fence_wait_on(struct fence fence, struct cumoor_device *dev, cumoor_stream s);

/* Make this thread wait for it. */
int fence_wait(struct fence fence);

/* Fences that must all pass; it keeps the latest of each timeline. Starts zeroed. */
struct fence_set {
	struct fence *fences;
	size_t count, room;
};

/* After this, @more fences can be added without failing. */
int fence_set_reserve(struct fence_set *set, size_t more);
int fence_set_add(struct fence_set *set, struct fence fence);
struct fence *fence_set_find(const struct fence_set *set, const struct timeline *timeline);

/* Whether whatever is after @set is after @fence too. */
bool fence_set_covers(const struct fence_set *set, struct fence fence);

int fence_set_merge(struct fence_set *set, const struct fence_set *other);
int fence_set_wait(const struct fence_set *set);
int fence_set_wait_on(const struct fence_set *set, struct cumoor_device *dev, cumoor_stream s);

/* Drop the fences that were last seen to have passed. */
void fence_set_prune(struct fence_set *set);

/* Poll each fence, then prune. True if any that remains is on its way. */
bool fence_set_poll(struct fence_set *set);

void fence_set_free(struct fence_set *set);

#endif
