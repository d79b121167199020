// SPDX-License-Identifier: MIT
#include "gc/event.h"

static int event_create(struct cumoor_device *dev, bool timed, struct event **event)
{
	struct event *made = malloc(sizeof(*made));
	int err;

	if (!made)
		return fail_no_memory();
	if (timed)
		err = device_call(dev, stamp_create, &made->handle);
	else
		err = device_call(dev, event_create, &made->handle);
	if (err)
		free(made);
	else
		*event = made;
	return err;
}

int event_get(struct event_pool *pool, struct cumoor_device *dev, struct event **event)
{
	int err;

	spin_lock(&pool->lock);
	*event = pool->idle;
	if (*event)
		pool->idle = (*event)->next;
	spin_unlock(&pool->lock);

	err = *event ? 0 : event_create(dev, pool->timed, event);
	if (!err)
		**event = (struct event){ .handle = (*event)->handle, .references = 1 };
	return err;
}

void event_put(struct event_pool *pool, struct event *event)
{
	if (--event->references)
		return;
	spin_lock(&pool->lock);
	event->next = pool->idle;
	pool->idle = event;
	spin_unlock(&pool->lock);
}

void events_forget(struct event_pool *pool)
{
	struct event *event, *next;

	spin_lock(&pool->lock);
	event = pool->idle;
	pool->idle = NULL;
	spin_unlock(&pool->lock);
	for (; event; event = next) {
		next = event->next;
		free(event);
	}
}
