/* SPDX-License-Identifier: MIT */
/* A device's pool of events. */
#ifndef CUMOOR_GC_EVENT_H
#define CUMOOR_GC_EVENT_H

#include "platform/device.h"
#include "sys/lock.h"

/* Apart from the handle, the members belong to the timeline that has the event. */
struct event {
	void *handle;
	struct event *next, *prev;
	uint64_t seq;		 /* it covers every fence up to this one */
	unsigned int references; /* the timeline's list, and each thread waiting on it */
	bool exact;		 /* it must not be recorded again at a later point */
};

struct event_pool {
	struct spinlock lock;
	struct event *idle;
	bool timed; /* its events are timers */
};

int event_get(struct event_pool *pool, struct cumoor_device *dev, struct event **event);

/* Drop a reference; the last returns the event to the pool. */
void event_put(struct event_pool *pool, struct event *event);

/* Drop the idle events, which have gone with their context. */
void events_forget(struct event_pool *pool);

#endif
