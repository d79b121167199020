// SPDX-License-Identifier: MIT
/* Moves that the caller asks for ahead of need: to a device, off it, and both at once. */

#include "buffer/copy.h"
#include "buffer/evict.h"
#include "buffer/evict_queue.h"
#include "buffer/fetch.h"
#include "pool/block.h"
#include "sys/process.h"

/* If the copy needs memory, it takes that of @vacated, unless that has none. */
static int prefetch(struct cumoor_device *dev, struct cumoor_buffer *buffer, struct copy *vacated)
{
	struct copy *copy;
	int err;

	assert_held(&buffer->lock);
	if (buffer->writer || buffer->busy || !contents_beside(buffer, NULL))
		return 0;
	err = copy_get(buffer, dev, &copy);
	if (err)
		return err;
	if (copy->current || !copy_to_share(buffer, dev)) {
		if (vacated && vacated->ptr && !copy->ptr)
			err = copy_move_in(copy, vacated);
		if (!err)
			err = fetch(copy);
	}
	if (!err) {
		copy->prefetched = true;
		evict_queue_touch(copy);
	}
	return err;
}

int cumoor_prefetch(struct cumoor_device *dev, struct cumoor_buffer *buffer)
{
	int err = buffer ? process_check() : fail_null();

	if (err)
		return err;
	buffer_lock(buffer);
	err = prefetch(dev, buffer, NULL);
	buffer_unlock(buffer);
	return err;
}

/* With @vacated, the memory goes there and not back to the pool. */
static int evict_now(struct cumoor_device *dev, struct cumoor_buffer *buffer, struct copy *vacated)
{
	struct copy *copy;
	int err = 0;

	if (callbacks_muted)
		return fail(-EDEADLK, "a fill function cannot evict buffers");
	buffer_lock(buffer);
	buffer_wait_while_busy(buffer);
	copy = copy_find(buffer, dev);
	if (buffer->writer || (copy && copy->acquires))
		err = -EBUSY;
	else if (copy && copy->ptr)
		err = copy_evict(copy, vacated);
	buffer_unlock(buffer);
	return err == -EBUSY ? fail(err, "the buffer is acquired, so it cannot be evicted") : err;
}

int cumoor_evict(struct cumoor_device *dev, struct cumoor_buffer *buffer)
{
	int err = buffer ? process_check() : fail_null();

	return err ? err : evict_now(dev, buffer, NULL);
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
	buffer_lock(buffer);
	err = prefetch(dev, buffer, &vacated);
	buffer_unlock(buffer);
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
