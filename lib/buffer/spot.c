// SPDX-License-Identifier: MIT
#include "buffer/spot.h"

#include "gc/gc.h"

int spot_open(struct spot *spot, struct cumoor_device *dev, cumoor_stream s)
{
	struct timeline *timeline = NULL;
	struct gc *gc;
	int err;

	*spot = (struct spot){ .dev = dev, .stream = dev && !stream_is_legacy(s) ? s : NULL };
	if (!dev)
		return 0;
	err = gc_get(dev, &gc);
	if (err)
		return err;
	if (!gc->announced)
		timeline = gc_lock_attached(gc, s);
	err = timeline ? 0 : gc_lock(gc, s, &timeline, NULL);
	if (err)
		return err;
	spot->timeline = timeline;
	spot->attached = timeline->attached;
	timeline->users += !spot->attached;
	spin_unlock(&timeline->lock);
	return 0;
}

void spot_close(struct spot *spot)
{
	if (spot->awaited.fences)
		fence_set_free(&spot->awaited);
	if (!spot->timeline || spot->attached)
		return;
	spin_lock(&spot->timeline->lock);
	spot->timeline->users--;
	spin_unlock(&spot->timeline->lock);
}

int spot_wait(struct spot *spot, struct fence fence)
{
	if (fence.timeline == spot->timeline || fence_passed(fence) ||
	    (spot->behind && fence_set_covers(spot->behind, fence)))
		return 0;
	if (!spot->dev)
		return fence_set_add(&spot->awaited, fence);
	/* Or whoever waits for the work before this wait would wait for @fence too. */
	spot_mark(spot, UINT64_MAX);
	return fence_wait_on(fence, spot->dev, spot->stream);
}

int spot_wait_all(struct spot *spot, const struct fence_set *set)
{
	int err = 0;

	for (size_t i = 0; i < set->count && !err; i++)
		err = spot_wait(spot, set->fences[i]);
	return err;
}

int spot_settle(struct spot *spot)
{
	int err = spot->awaited.count ? fence_set_wait(&spot->awaited) : 0;

	spot->awaited.count = 0;
	return err;
}

/* If this fails the event is only late. */
void spot_mark(const struct spot *spot, uint64_t seq)
{
	struct timeline *timeline = spot->timeline;

	if (!spot->attached)
		return;
	spin_lock(&timeline->lock);
	if (min_u64(seq, timeline->issued) > timeline->recorded)
		timeline_record(timeline, spot->stream, true);
	spin_unlock(&timeline->lock);
}

struct fence spot_fence(const struct spot *spot)
{
	struct fence fence = { spot->timeline, 0 };
	int err;

	if (!spot->dev)
		return fence;
	spin_lock(&fence.timeline->lock);
	if (spot->attached) {
		err = timeline_fence(fence.timeline, spot->stream, &fence.seq);
	} else {
		err = timeline_record(fence.timeline, spot->stream, true);
		fence.seq = fence.timeline->recorded;
	}
	spin_unlock(&fence.timeline->lock);
	if (!err)
		return fence;
	device_undo(spot->dev, stream_sync, spot->stream);
	return (struct fence){ spot->timeline, 0 };
}
