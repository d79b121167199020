/* SPDX-License-Identifier: MIT */
/* The memory of copies. */
#ifndef CUMOOR_BUFFER_COPY_H
#define CUMOOR_BUFFER_COPY_H

#include "buffer/buffer.h"
#include "gc/stream.h"

static inline struct copy *copy_find(const struct cumoor_buffer *buffer,
				     const struct cumoor_device *dev)
{
	struct copy *copy = buffer->copies;

	while (copy && copy->dev != dev)
		copy = copy->next;
	return copy;
}

/* Find or make the record. */
int copy_get(struct cumoor_buffer *buffer, struct cumoor_device *dev, struct copy **copy);

/* Current, with no file read to wait for. */
static inline bool copy_is_ready(const struct copy *copy)
{
	return copy->current && !copy->request;
}

/* Whether it keeps its memory when it is stale. */
static inline bool copy_stays(const struct copy *copy)
{
	return copy->wrapped || copy->fixed;
}

/* Memory for work on @s; on the host, near @near if that is set. This may unlock the buffer. */
int copy_allocate(struct copy *copy, struct cumoor_device *near, cumoor_stream s);

/* The same, for work on any stream, which then waits until @stream is here. */
int copy_allocate_after(struct copy *copy, const struct stream *stream);

static inline bool is_no_room(int err)
{
	return err == -ENOMEM || err == -EDQUOT;
}

/* Add a fence to a set, or to a pool's block. With no memory for that, these wait for it. */
void fences_keep(struct fence_set *set, struct fence fence);
void use_or_wait(const void *ptr, struct fence fence);

/* Make it stale. Unless it stays, free it after its fences. */
void copy_drop(struct copy *copy);

/*
 * Pass device memory and its fences from one buffer's copy to another's, by way of a record of no
 * buffer's, so that only one is locked at a time. The record is freed afterwards in any case.
 */
void copy_move_out(struct copy *copy, struct copy *vacated);
int copy_move_in(struct copy *copy, struct copy *vacated);
void vacated_free(struct copy *vacated);

/* Forget the caller's memory, and its fences. */
void copy_unwrap(struct copy *copy);

#endif
