// SPDX-License-Identifier: MIT
/* The public calls on streams. */

#include "gc/fence.h"
#include "gc/gc.h"

static int lock_stream(struct cumoor_device *dev, cumoor_stream s, struct timeline **timeline)
{
	struct gc *gc;
	int err = gc_get(dev, &gc);

	return err ? err : gc_lock(gc, s, timeline, NULL);
}

int cumoor_stream_create(struct cumoor_device *dev, cumoor_stream *s)
{
	int err = s ? device_check(dev) : fail_null();

	return err ? err : device_call(dev, stream_create, false, s);
}

int cumoor_stream_attach(struct cumoor_device *dev, cumoor_stream s)
{
	struct timeline *timeline;
	int err = device_check(dev);

	if (err || stream_is_legacy(s))
		return err;
	if (s == CUMOOR_STREAM_PER_THREAD)
		return fail(-EINVAL, "the per-thread stream cannot be attached: its handle means "
				     "another stream on each thread");
	err = lock_stream(dev, s, &timeline);
	if (err)
		return err;
	timeline->attachments++;
	timeline->attached = s;
	spin_unlock(&timeline->lock);
	gc_note_attachment(dev->gc, timeline);
	return 0;
}

/* Take back @count attachments. */
static int detach_and_unlock(struct timeline *timeline, unsigned int count)
{
	int err;

	timeline->attachments -= count;
	err = count ? timeline_detach(timeline) : 0;
	if (err)
		timeline->attachments += count;
	spin_unlock(&timeline->lock);
	if (count)
		gc_note_attachment(timeline->gc, timeline);
	return err;
}

int cumoor_stream_detach(struct cumoor_device *dev, cumoor_stream s)
{
	struct timeline *timeline;
	int err = device_check(dev);

	if (err || stream_is_legacy(s))
		return err;
	err = lock_stream(dev, s, &timeline);
	if (err)
		return err;
	if (timeline->attachments)
		return detach_and_unlock(timeline, 1);
	spin_unlock(&timeline->lock);
	return fail(-EINVAL, "the stream %p is not attached", (void *)s);
}

int cumoor_stream_destroy(struct cumoor_device *dev, cumoor_stream s)
{
	struct timeline *timeline;
	int err = device_check(dev);

	if (!err && (stream_is_legacy(s) || s == CUMOOR_STREAM_PER_THREAD))
		err = fail(-EINVAL, "a default stream cannot be destroyed");
	if (!err)
		err = lock_stream(dev, s, &timeline);
	if (!err)
		err = detach_and_unlock(timeline, timeline->attachments);
	return err ? err : device_call(dev, stream_destroy, s);
}

int cumoor_stream_wait(struct cumoor_device *dev, cumoor_stream s, struct cumoor_device *other_dev,
		       cumoor_stream other)
{
	struct event *event;
	struct gc *gc;
	int err = other_dev ? device_check(dev) : fail_null();

	if (!err)
		err = gc_get(other_dev, &gc);
	if (!err)
		err = event_get(&gc->events, other_dev, &event);
	if (err)
		return err;
	/* A bare event, not a fence: this must also work inside a capture, to fork and join. */
	err = device_call(other_dev, event_record, event->handle, other);
	if (!err)
		err = device_call(dev, stream_wait, s, event->handle);
	event_put(&gc->events, event);
	return err;
}

int cumoor_stream_call(struct cumoor_device *dev, cumoor_stream s, void (*fn)(void *data),
		       void *data)
{
	int err = fn ? device_check(dev) : fail_null();

	return err ? err : device_call(dev, stream_call, s, fn, data);
}

/*
 * On a busy card the driver may call a stream finished before the event that was last recorded on
 * it. A function that waits for that event must run all the same.
 */
static int sync_one(struct cumoor_device *dev, cumoor_stream s)
{
	int err = device_refuse_capture(dev, s, "cumoor_sync") ?: device_call(dev, stream_sync, s);
	struct fence fence;

	if (err || !dev->gc || !dev->gc->deferred)
		return err;
	return fence_record(dev, s, &fence) ?: fence_wait(fence);
}

static int sync_all(struct cumoor_device *dev)
{
	struct fence fence;
	int err = fence_after(dev, CUMOOR_STREAM_ALL, &fence);

	if (!err)
		err = fence_wait(fence);
	if (err == -EBUSY)
		return fail(-ENOTSUP, "waiting for every stream would ruin the capture under way");
	return err;
}

int cumoor_sync(struct cumoor_device *dev, cumoor_stream s)
{
	int err = device_check(dev);

	if (!err)
		err = s == CUMOOR_STREAM_ALL ? sync_all(dev) : sync_one(dev, s);
	return err ? err : cumoor_poll(dev);
}
