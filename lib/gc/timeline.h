/* SPDX-License-Identifier: MIT */
/*
 * A timeline numbers the points of one stream: passed <= recorded < upcoming.
 *
 * Timelines are never freed, and their numbers only rise, so a fence stays valid whatever becomes
 * of its stream. One on which everything has passed may be given to another stream.
 *
 * The driver may block in any call, so none is made with a timeline locked. The functions that
 * say so unlock it meanwhile; it is still the same stream's afterwards, but all else may differ.
 */
#ifndef CUMOOR_GC_TIMELINE_H
#define CUMOOR_GC_TIMELINE_H

#include "gc/event.h"
#include "sys/containers/list.h"
#include "sys/lock.h"

/* With seq 0 it has passed, and needs no timeline. */
struct fence {
	struct timeline *timeline;
	uint64_t seq;
};

/* The start of something that waits in one of a timeline's lists, oldest first, until @seq passes.
 */
struct waiter {
	struct list link;
	uint64_t seq;
};

/* The two ways to find a stream's timeline; see gc/index.h. */
enum timeline_key {
	BY_HANDLE,
	BY_ID,
	TIMELINE_KEYS
};

struct timeline_link {
	_Atomic uint64_t key; /* 0 outside the index; but a capture's timeline has its stream's */
	struct timeline *_Atomic next;
};

/* The BY_ID key of a stream. Unlike its handle, no later stream has the same. */
static inline uint64_t stream_key(uint64_t id)
{
	return id + 1;
}

struct timeline {
	/* Guards all but the constants at the end, and the pool's heaps for this stream. */
	_Alignas(CACHE_LINE) struct spinlock lock;
	bool awake;		   /* the pool layer's */
	unsigned int bindings;	   /* how many streams it has had */
	uint64_t issued;	   /* the last fence handed out */
	_Atomic uint64_t upcoming; /* what the next event will cover */
	_Atomic uint64_t recorded; /* the last that an event covers */
	_Atomic uint64_t passed;   /* the last known to have passed */
	uint64_t device_seq;	   /* the last device fence that its lanes took, or 0 */
	struct lane *lanes;	   /* the pool layer's */

	struct list roster_link; /* the pool layer's */
	struct event *oldest, *newest;
	unsigned int events;
	unsigned int records;
	unsigned int attachments;
	unsigned int users; /* calls that need it to stay this stream's while it is unlocked */
	struct list deferred, metered;
	struct fence end; /* if set, a manual timeline passes with it */

	/* Held to record, which keeps events in order, and to use `attached` in a driver call. */
	struct mutex turn; /* before the lock */

	/* Other threads read these to find their own timeline, so they have their own line. */
	_Alignas(CACHE_LINE) _Atomic cumoor_stream attached; /* NULL if the handle may be stale */
	struct timeline_link links[TIMELINE_KEYS];
	struct gc *gc; /* NULL for a manual timeline, which passes only by timeline_pass() */
	struct timeline *next;
	unsigned int number; /* in traces */
};

/* A manual timeline if @gc is NULL. Returns NULL when out of memory. */
struct timeline *timeline_new(struct gc *gc);

/* Let every fence issued so far pass. */
void timeline_pass(struct timeline *timeline);

/* Let those of a manual timeline pass when @end, a stream's fence, does. */
void timeline_pass_with(struct timeline *timeline, struct fence end);

/* Whether it is attached to a stream that is capturing. This waits for its turn. */
bool timeline_is_capturing(struct timeline *timeline);

/* Take the first of its list @waiters, or NULL unless the driver says that its time has come. */
void *timeline_take_due(struct timeline *timeline, struct list *waiters);

/* Wait for the thread, if any, that is recording on it. */
void timeline_wait_turn(struct timeline *timeline);

/* A fence on an attached or manual timeline, for which no event is recorded yet. */
static inline uint64_t timeline_issue(struct timeline *timeline)
{
	assert_held(&timeline->lock);
	/* Relaxed: it changes only under the lock. */
	return timeline->issued = atomic_load_explicit(&timeline->upcoming, memory_order_relaxed);
}

/* Unlock it for a while, during which it stays this stream's. */
static inline void timeline_unlock_awhile(struct timeline *timeline)
{
	timeline->users++;
	spin_unlock(&timeline->lock);
}

static inline void timeline_relock(struct timeline *timeline)
{
	spin_lock(&timeline->lock);
	timeline->users--;
}

/* False if timeline_cover() is sure to be -EBUSY, or was so when last tried for a device. */
bool timeline_may_cover(const struct timeline *timeline, uint64_t seq);

/* A reference to the event that covers @seq, which is recorded and has not passed. */
struct event *timeline_hold_event(struct timeline *timeline, uint64_t seq);

/* Note that @seq has passed. */
void timeline_advance(struct timeline *timeline, uint64_t seq);

/* The rest are called with it locked, and may let go of the lock meanwhile. */

/*
 * Record an event on @s, the timeline's stream, and so cover every fence issued. Unless @exact, a
 * later call may move it to a later point, which bounds the events that a stalled stream holds.
 */
int timeline_record(struct timeline *timeline, cumoor_stream s, bool exact);

/* A fence after the work now queued on @s, recorded at once only if it must be. */
int timeline_fence(struct timeline *timeline, cumoor_stream s, uint64_t *seq);

/* A fence after the work queued so far, from a thread that may not be the stream's user. */
uint64_t timeline_now(struct timeline *timeline);

/* See that an event covers @seq. -EBUSY if a capture, or a manual timeline, rules that out. */
int timeline_cover(struct timeline *timeline, uint64_t seq);

/* Forget the stream's handle if no attachment is left. A last event covers every fence. */
int timeline_detach(struct timeline *timeline);

/* Wait for the attached stream itself, for when no event can be had. */
int timeline_sync(struct timeline *timeline);

/* Ask the driver how far the stream is. 0 if @seq has passed, -EAGAIN if it is on its way. */
int timeline_poll(struct timeline *timeline, uint64_t seq);

#endif
