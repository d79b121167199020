// SPDX-License-Identifier: MIT
#include "gc/device_fence.h"

#include "sys/settings.h"

/* A library that knows nothing of cumoor may capture an attached stream without announcing it. */
static bool is_capturing(const struct gc *gc)
{
	if (gc_has_capture(gc))
		return true;
	for (struct timeline *timeline = gc->timelines; timeline; timeline = timeline->next)
		if (timeline_is_capturing(timeline))
			return true;
	return false;
}

/* Several logical devices may be one card. */
static bool card_is_capturing(const struct cumoor_device *dev)
{
	for (int i = 0; i < device_count(); i++) {
		const struct cumoor_device *other = device_if_open(i);

		if (other && other->info.ordinal == dev->info.ordinal && other->gc &&
		    is_capturing(other->gc))
			return true;
	}
	return false;
}

/* Make a stream of this device, which its event will cover, wait for all of @peer's. */
static int join_peer(struct gc *gc, struct cumoor_device *peer)
{
	struct event *event;
	struct gc *its = peer->gc;
	int err = card_is_capturing(peer) ? -EBUSY : 0;

	if (!err)
		err = device_private_stream(gc->dev, false, &gc->joiner);
	if (!err)
		err = event_get(&its->events, peer, &event);
	if (err)
		return err;
	err = device_call(peer, event_record_all, event->handle);
	if (!err)
		err = device_call(gc->dev, stream_wait, gc->joiner, event->handle);
	event_put(&its->events, event);
	return err;
}

int device_fence_record(struct gc *gc, void *event)
{
	int err = card_is_capturing(gc->dev) ? -EBUSY : 0;

	assert_held(&gc->all->turn);
	for (uint64_t peers = gc->peers; peers && !err; peers &= peers - 1) {
		struct cumoor_device *peer = device_if_open(__builtin_ctzll(peers));

		if (peer && peer->info.ordinal != gc->dev->info.ordinal)
			err = join_peer(gc, peer);
	}
	gc->fence_refused = err == -EBUSY;
	return err ? err : device_call(gc->dev, event_record_all, event);
}
