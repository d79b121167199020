/* SPDX-License-Identifier: MIT */
/* Where buffers are used: on a stream or, with no device, on the calling thread. */
#ifndef CUMOOR_BUFFER_SPOT_H
#define CUMOOR_BUFFER_SPOT_H

#include "gc/fence.h"

struct spot {
	struct cumoor_device *dev;
	cumoor_stream stream;
	struct timeline *timeline; /* the stream's, between spot_open() and spot_close() */
	bool attached;
	struct fence_set awaited; /* by the host, in spot_settle() */

	/* For a graph, whose edges order its tasks. */
	uint64_t run;
	const struct fence_set *behind; /* that the stream has waited for */
};

/* -ENOTSUP if @s is capturing. */
int spot_open(struct spot *spot, struct cumoor_device *dev, cumoor_stream s);
void spot_close(struct spot *spot);

/* Order later work here after @fence. On the host that takes effect in spot_settle(). */
int spot_wait(struct spot *spot, struct fence fence);
int spot_wait_all(struct spot *spot, const struct fence_set *set);
int spot_settle(struct spot *spot);

/* If an attached stream has put off the event for @seq, record it before it covers later work. */
void spot_mark(const struct spot *spot, uint64_t seq);

/* A fence after the work so far. If no event can be recorded, this waits for the work instead. */
struct fence spot_fence(const struct spot *spot);

#endif
