/* SPDX-License-Identifier: MIT */
/* Acquiring and releasing, for the public calls and for graphs. */
#ifndef CUMOOR_BUFFER_ACQUIRE_H
#define CUMOOR_BUFFER_ACQUIRE_H

#include "buffer/buffer.h"
#include "gc/stream.h"

/* One buffer, from its acquire until its release. */
struct acquire {
	/* The caller's to set. */
	struct cumoor_buffer *buffer;
	enum cumoor_mode mode;
	uint64_t run; /* of a graph, whose edges make its tasks wait for each other; or 0 */

	void *ptr; /* set by acquire_all() */

	struct acquire *next; /* of its buffer */
	struct copy *copy;
	struct cumoor_device *dev;
	cumoor_stream stream;
	uint64_t thread;
	bool placed;	     /* the copy has memory, and the stream waits for what came before */
	atomic_bool granted; /* to a public call, which has returned */
	bool blank;	     /* to be zeroed */
};

static inline bool mode_is_valid(enum cumoor_mode mode)
{
	return (mode >= CUMOOR_READ && mode <= CUMOOR_READ_WRITE) || mode == CUMOOR_OVERWRITE;
}

static inline bool mode_reads(enum cumoor_mode mode)
{
	return mode & CUMOOR_READ;
}

static inline bool mode_writes(enum cumoor_mode mode)
{
	return mode & CUMOOR_WRITE;
}

/* What a buffer that is named twice is acquired for. */
static inline enum cumoor_mode mode_merge(enum cumoor_mode a, enum cumoor_mode b)
{
	return a == b ? a : (a | b) & CUMOOR_READ_WRITE;
}

/* All or none. The buffers differ, and are in the order of their serials. */
int acquire_all(struct stream *stream, struct acquire *const *acquires, size_t count);

/* One that was granted at @stream in @mode, if possible by this thread. */
struct acquire *acquire_find(const struct cumoor_buffer *buffer, const struct stream *stream,
			     enum cumoor_mode mode);

/* Its work ends at @fence. After a write, this may unlock the buffer meanwhile. */
void acquire_release(struct acquire *acquire, struct fence fence);

/* That, and then contents_discard(). */
void acquire_release_and_discard(struct acquire *acquire, struct fence fence);

/* Release it as if it had written nothing. Its copy must be stale, or untouched. */
void acquire_abandon(struct acquire *acquire, struct fence fence);

/* Release or abandon it. Where work that @failed wrote to a stale copy, the old contents remain. */
static inline void acquire_end(struct acquire *acquire, struct fence fence, bool failed)
{
	if (unlikely(failed) && !acquire->copy->current)
		acquire_abandon(acquire, fence);
	else
		acquire_release(acquire, fence);
}

#endif
