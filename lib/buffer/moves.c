// SPDX-License-Identifier: MIT
/* Moves that the caller asks for ahead of need: to a device, off it, and both at once. */

#include "buffer/copy.h"
#include "buffer/evict.h"
#include "buffer/evict_queue.h"
#include "buffer/fetch.h"
#include "gc/stream.h"
#include "pool/block.h"
#include "sys/process.h"

/* Where a copy that has no memory gets it. With neither set, that is left to the move. */
struct origin {
	struct copy *vacated;
	const struct stream *stream;
};

static int give_memory(struct copy *copy, struct origin origin)
{
	if (origin.vacated && origin.vacated->ptr)
		return copy_move_in(copy, origin.vacated);
	return origin.stream ? copy_allocate_after(copy, origin.stream) : 0;
}

static int start_move(struct cumoor_device *dev, struct cumoor_buffer *buffer, struct origin origin)
{
	struct copy *copy;
	int err = copy_get(buffer, dev, &copy);

	if (!err && (copy->current || !copy_to_share(buffer, dev)))
		err = (copy->ptr ? 0 : give_memory(copy, origin)) ?: fetch(copy);
	if (!err) {
		copy->prefetched = true;
		evict_queue_touch(copy);
	}
	return err;
}

static int prefetch(struct cumoor_device *dev, struct cumoor_buffer *buffer, struct origin origin)
{
	int err = 0;

	buffer_lock(buffer);
	if (!buffer->writer && !buffer->busy && contents_beside(buffer, NULL))
		err = start_move(dev, buffer, origin);
	buffer_unlock(buffer);
	return err;
}

int cumoor_prefetch(struct cumoor_device *dev, struct cumoor_buffer *buffer)
{
	int err = buffer ? process_check() : fail_null();

	return err ? err : prefetch(dev, buffer, (struct origin){ 0 });
}

int cumoor_prefetch_after(struct cumoor_device *dev, struct cumoor_buffer *buffer, cumoor_stream s)
{
	struct stream stream = { 0 };
	int err = dev && buffer ? process_check() : fail_null();

	if (!err)
		err = stream_open(&stream, dev, s);
	if (!err)
		err = prefetch(dev, buffer, (struct origin){ .stream = &stream });
	stream_close(&stream);
	return err;
}

static int fail_acquired(void)
{
	return fail(-EBUSY, "the buffer is acquired, so it cannot leave");
}

/* On success the buffer is locked, and @copy is NULL if it has no memory there. */
static int lock_idle_copy(struct cumoor_device *dev, struct cumoor_buffer *buffer,
			  struct copy **copy)
{
	int err = buffer ? process_check() : fail_null();

	if (err)
		return err;
	if (callbacks_muted)
		return fail(-EDEADLK, "a fill function cannot move buffers out");
	buffer_lock(buffer);
	buffer_wait_while_busy(buffer);
	*copy = copy_find(buffer, dev);
	if (*copy && (*copy)->fixed) {
		buffer_unlock(buffer);
		return fail(-EBUSY, "a frozen graph uses the buffer there, so it cannot leave");
	}
	if (buffer->writer || (*copy && (*copy)->acquires)) {
		buffer_unlock(buffer);
		return fail_acquired();
	}
	if (*copy && !(*copy)->ptr)
		*copy = NULL;
	return 0;
}

/* With @vacated, the memory goes there and not back to the pool. */
static int evict_now(struct cumoor_device *dev, struct cumoor_buffer *buffer, struct copy *vacated)
{
	struct copy *copy = NULL;
	int err = lock_idle_copy(dev, buffer, &copy);

	if (err)
		return err;
	if (copy && copy->wrapped)
		err = fail(-EINVAL, "wrapped memory is not evicted, but unwrapped");
	else if (copy)
		err = copy_evict(copy, vacated);
	buffer_unlock(buffer);
	return err == -EBUSY ? fail_acquired() : err;
}

int cumoor_evict(struct cumoor_device *dev, struct cumoor_buffer *buffer)
{
	return evict_now(dev, buffer, NULL);
}

static int unwrap(struct stream *stream, struct cumoor_buffer *buffer)
{
	struct copy *copy = NULL;
	int err = lock_idle_copy(stream->dev, buffer, &copy);

	if (err)
		return err;
	if (!copy || !copy->wrapped)
		err = fail(-EINVAL, "the buffer wraps no memory there");
	else
		err = copy_vacate(copy);
	if (!err)
		err = stream_wait(stream, copy->written) ?: stream_wait_all(stream, &copy->readers);
	if (!err)
		copy_unwrap(copy);
	buffer_unlock(buffer);
	return err == -EBUSY ? fail_acquired() : err;
}

int cumoor_buffer_unwrap(struct cumoor_device *dev, struct cumoor_buffer *buffer, cumoor_stream s)
{
	struct stream stream = { 0 };
	int err = process_check() ?: stream_open(&stream, dev, s);

	if (!err)
		err = unwrap(&stream, buffer) ?: stream_finish_waits(&stream);
	stream_close(&stream);
	return err;
}

int cumoor_prefetch_over(struct cumoor_device *dev, struct cumoor_buffer *buffer,
			 struct cumoor_buffer *spent)
{
	struct copy vacated = { .dev = dev };
	bool same_size;
	int err = dev && buffer && spent ? process_check() : fail_null();

	if (err)
		return err;
	if (buffer == spent)
		return fail(-EINVAL, "a buffer cannot take its own place");
	same_size = round_up(buffer->size, BLOCK_ALIGN) == round_up(spent->size, BLOCK_ALIGN);
	err = evict_now(dev, spent, same_size ? &vacated : NULL);
	if (err)
		return err;
	err = prefetch(dev, buffer, (struct origin){ .vacated = &vacated });
	vacated_free(&vacated);
	return err;
}

int cumoor_buffer_expect(struct cumoor_buffer *buffer, uint64_t when)
{
	int err = buffer ? process_check() : fail_null();

	if (!err && when > LATEST_USE && when != CUMOOR_NEVER)
		err = fail(-EINVAL, "a buffer's next use must be below 2^62, or CUMOOR_NEVER");
	if (!err)
		buffer_expect(buffer, when);
	return err;
}
