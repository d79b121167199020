/* SPDX-License-Identifier: MIT */
/*
 * A frozen graph: what its tasks queued, as the driver recorded it, and the memory that this names.
 * Each buffer that it uses is fixed, and a replay acquires them all as if it were one task.
 */
#ifndef CUMOOR_GRAPH_FROZEN_FROZEN_H
#define CUMOOR_GRAPH_FROZEN_FROZEN_H

#include "buffer/acquire.h"
#include "graph/frozen/layout.h"

struct frozen {
	struct cumoor_device *dev;
	cumoor_stream stream;	  /* its own: for the capture, and for callers that are elsewhere */
	struct cumoor_pool *pool; /* of what its tasks have allocated */
	struct plan *plan;
	struct cumoor_buffer *temporaries; /* all of them, or NULL */

	/* Of the buffers that are fixed. */
	struct acquire *acquires, **taken; /* the latter in the order for acquire_all() */
	size_t count;

	/* One for all steps or, so that each task can be watched, one for each. */
	void **recordings;
	size_t recording_count;
	bool watched;
};

/* Where the tasks find their buffers. */
struct addresses {
	void **kept; /* of each item */
	void *temporaries;
	struct layout *layout;
};

/* capture.c: call each task, and give @frozen its recordings. */
int frozen_capture(const struct cumoor_graph *graph, struct frozen *frozen,
		   const struct addresses *addresses);

/* replay.c */
int frozen_replay(struct cumoor_graph *graph, struct stream *caller);

/* freeze.c: replays that are queued go on, and @ends come after them. NULL is ignored. */
void frozen_free(struct frozen *frozen, const struct fence_set *ends);

#endif
