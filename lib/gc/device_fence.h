/* SPDX-License-Identifier: MIT */
/*
 * Fences over a whole device, for memory whose users cannot be named. They are points of one more
 * timeline, gc->all, whose events come after the work on every stream of the device and its peers.
 * Recording one ruins any capture under way on them, so it is then refused with -EBUSY.
 */
#ifndef CUMOOR_GC_DEVICE_FENCE_H
#define CUMOOR_GC_DEVICE_FENCE_H

#include "gc/gc.h"

/* Their numbers start here, so that a number alone tells them from a stream's fences. */
#define FIRST_DEVICE_SEQ ((uint64_t)1 << 55)

static inline bool seq_is_device(uint64_t seq)
{
	return seq >= FIRST_DEVICE_SEQ;
}

/*
 * A fence after all work queued so far. This takes no lock and records nothing. The load is
 * sequentially consistent, as is the increment before a record: whichever event gets the number
 * that is read here is recorded after what this thread has queued.
 */
static inline struct fence device_fence(const struct gc *gc)
{
	return (struct fence){ gc->all, gc->all->upcoming };
}

static inline int device_fence_check(const struct cumoor_device *dev)
{
	if (likely(dev->ops->event_record_all))
		return 0;
	return fail(-ENOTSUP, "the %s platform cannot wait for every stream of a device",
		    dev->ops->name);
}

/*
 * What to poll for @fence while there is room to grow. Recording a device fence would ruin another
 * library's capture, where PyTorch and CuPy do not, so that waits unless all captures are known. Or
 * unless streams come and go: then nothing else would ever free what they have cached.
 */
static inline struct fence fence_without_risk(struct fence fence)
{
	if (seq_is_device(fence.seq) && !captures_are_reported &&
	    fence.timeline->gc->count < ENOUGH_TIMELINES)
		fence.seq = min_u64(fence.seq, fence.timeline->recorded);
	return fence;
}

/* For timeline.c. */
int device_fence_record(struct gc *gc, void *event);

#endif
