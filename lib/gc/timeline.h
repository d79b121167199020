/* SPDX-License-Identifier: MIT */
/*
 * A timeline numbers the points of one stream: passed <= recorded <= issued.
 *
 * Timelines are never freed, and their numbers only rise, so a fence stays valid whatever becomes
 * of its stream. One on which everything has passed may be given to another stream.
 */
#ifndef CUMOOR_GC_TIMELINE_H
#define CUMOOR_GC_TIMELINE_H

#include "gc/event.h"
#include "sys/list.h"

/* With seq 0 it has passed, and needs no timeline. */
struct fence {
	struct timeline *timeline;
	uint64_t seq;
};

struct timeline {
	/* Guards all but the constants at the end, and the pool's heaps for this stream. */
	_Alignas(CACHE_LINE) struct spinlock lock;
	uint64_t issued;	 /* the last fence handed out */
	uint64_t recorded;	 /* the last that an event covers */
	_Atomic uint64_t passed; /* the last known to have passed */
	struct lane *lanes;	 /* the pool layer's */

	struct event *oldest, *newest;
	unsigned int events;
	unsigned int records;
	unsigned int attachments;
	unsigned int users; /* calls that need it to stay this stream's while it is unlocked */
	struct list deferred, metered;
	struct fence end; /* if set, a manual timeline passes with it */

	/* Other threads read these to find their own timeline, so they have their own line. */
	_Alignas(CACHE_LINE) _Atomic cumoor_stream attached; /* NULL if the handle may be stale */
	_Atomic uint64_t stream_id;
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

/* The rest need the timeline locked. */

/* A fence on an attached or manual timeline, for which no event is recorded yet. */
static inline uint64_t timeline_issue(struct timeline *timeline)
{
	return timeline->issued = timeline->recorded + 1;
}

/*
 * Record an event on @s, the timeline's stream, and so cover every fence issued. Unless @exact, a
 * later call may move it to a later point, which bounds the events that a stalled stream holds.
 */
int timeline_record(struct timeline *timeline, cumoor_stream s, bool exact);

/* A fence after the work now queued on @s, recorded at once only if it must be. */
int timeline_fence(struct timeline *timeline, cumoor_stream s, uint64_t *seq);

/* A fence after the work queued so far, from a thread that may not be the stream's user. */
uint64_t timeline_now(struct timeline *timeline);

/* False if timeline_cover() is sure to be -EBUSY. This makes no driver call. */
bool timeline_may_cover(const struct timeline *timeline, uint64_t seq);

/* See that an event covers @seq. -EBUSY if a capture, or a manual timeline, rules that out. */
int timeline_cover(struct timeline *timeline, uint64_t seq);

/* The event that covers @seq, which is recorded and has not passed. */
struct event *timeline_event(const struct timeline *timeline, uint64_t seq);

/* Note that @seq has passed. */
void timeline_advance(struct timeline *timeline, uint64_t seq);

/* Ask the driver how far the stream is. 0 if @seq has passed, -EAGAIN if it is on its way. */
int timeline_poll(struct timeline *timeline, uint64_t seq);

#endif
