// SPDX-License-Identifier: MIT
#include "buffer/fix.h"

#include "buffer/acquire.h"
#include "buffer/copy.h"
#include "buffer/evict.h"
#include "buffer/evict_queue.h"
#include "sys/thread.h"

static int wait_until_settled(struct cumoor_buffer *buffer)
{
	while (buffer->writer || buffer->busy) {
		if (buffer->writer && buffer->acquires->thread == thread_serial())
			return fail(-EDEADLK, "this thread has the buffer acquired for writing: "
					      "release that first");
		buffer_wait(buffer);
	}
	return 0;
}

static int give_memory(struct cumoor_buffer *buffer, const struct stream *stream,
		       struct copy **copy)
{
	int err = wait_until_settled(buffer) ?: copy_get(buffer, stream->dev, copy);

	if (err || (*copy)->ptr)
		return err;
	err = copy_allocate_after(*copy, stream);
	if (!err)
		buffer->run = 0;
	return err;
}

int buffer_fix(struct cumoor_buffer *buffer, const struct stream *stream, void **ptr)
{
	struct copy *copy;
	int err;

	if (callbacks_muted)
		return fail(-EDEADLK, "a fill function cannot freeze a graph");
	buffer_lock(buffer);
	do
		err = give_memory(buffer, stream, &copy);
	while (is_no_room(err) && make_more_room(stream->dev, buffer));
	if (!err && !copy->fixed++ && !copy->wrapped)
		evict_queue_note_fixed(copy);
	*ptr = err ? NULL : copy->ptr;
	buffer_unlock(buffer);
	return err;
}

/* A stale copy that somebody is about to fill is left to them. */
void buffer_unfix(struct cumoor_buffer *buffer, const struct cumoor_device *dev)
{
	struct copy *copy;

	buffer_lock(buffer);
	copy = copy_find(buffer, dev);
	if (!--copy->fixed && !copy->wrapped) {
		evict_queue_note_fixed(copy);
		/* An abandoned write may have left a reader that never waited for this. */
		if (!copy->current)
			use_or_wait(copy->ptr, copy->written);
		if (!copy->current && !copy->acquires && !buffer->busy)
			copy_drop(copy);
	}
	buffer_unlock(buffer);
}
