// SPDX-License-Identifier: MIT
#include "gc/stamp.h"

struct event *stamp_record(struct gc *gc, cumoor_stream s)
{
	struct cumoor_device *dev = gc->dev;
	struct event *stamp;

	if (!dev->ops->stamp_create || !dev->ops->stamp_elapsed ||
	    event_get(&gc->stamps, dev, &stamp))
		return NULL;
	if (!dev->ops->event_record(dev->ctx, stamp->handle, s))
		return stamp;
	stamp_put(gc, stamp);
	return NULL;
}

uint64_t stamp_elapsed(struct gc *gc, const struct event *from, const struct event *to)
{
	const struct cumoor_device *dev = gc->dev;
	uint64_t ns;

	if (!from || !to || dev->ops->stamp_elapsed(dev->ctx, from->handle, to->handle, &ns))
		return 0;
	return ns;
}

void stamp_put(struct gc *gc, struct event *stamp)
{
	if (stamp)
		event_put(&gc->stamps, stamp);
}
