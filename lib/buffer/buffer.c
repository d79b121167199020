// SPDX-License-Identifier: MIT
#include "buffer/buffer.h"

#include "buffer/copy.h"
#include "buffer/evict_queue.h"
#include "buffer/source.h"
#include "pool/block.h"
#include "sys/process.h"

bool contents_beside(const struct cumoor_buffer *buffer, const struct copy *except)
{
	assert_held(&buffer->lock);
	for (const struct copy *copy = buffer->copies; copy; copy = copy->next)
		if (copy != except && copy->current)
			return true;
	return buffer->source;
}

void contents_drop(struct cumoor_buffer *buffer, const struct copy *except)
{
	assert_held(&buffer->lock);
	for (struct copy *copy = buffer->copies; copy; copy = copy->next)
		if (copy != except)
			copy_drop(copy);
	if (buffer->source) {
		buffer->stale_source = buffer->source;
		buffer->source = NULL;
	}
}

/* Wait while it is busy, and end its reads. False if it is acquired, or has come to be. */
static bool try_make_idle(struct cumoor_buffer *buffer)
{
	assert_held(&buffer->lock);
	if (!callbacks_muted)
		buffer_wait_while_busy(buffer);
	if (!buffer->acquires && !buffer->busy && buffer->source)
		source_cancel_all(buffer);
	return !buffer->acquires && !buffer->busy;
}

void contents_discard(struct cumoor_buffer *buffer)
{
	if (!try_make_idle(buffer))
		return;
	contents_drop(buffer, NULL);
	buffer->evicted.count = 0;
	buffer->version++;
}

/* If the caller's memory is a pool's block, freeing it is safe at once. */
static void hold_wrapped_block(const struct copy *copy)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };
	struct error_text before;

	error_save(&before);
	if (!cumoor_block_find(copy->ptr, &block)) {
		use_or_wait(copy->ptr, copy->written);
		for (size_t i = 0; i < copy->readers.count; i++)
			use_or_wait(copy->ptr, copy->readers.fences[i]);
	}
	error_restore(&before);
}

/* Once its copies are out of their eviction queues, nobody else can find it. */
static void unlock_and_free(struct cumoor_buffer *buffer)
{
	source_cancel_all(buffer);
	contents_drop(buffer, NULL);
	light_unlock(&buffer->lock);
	source_free(buffer->stale_source, buffer->size);
	while (buffer->copies) {
		struct copy *copy = buffer->copies;

		buffer->copies = copy->next;
		if (copy->wrapped)
			hold_wrapped_block(copy);
		fence_set_free(&copy->readers);
		free(copy);
	}
	fence_set_free(&buffer->evicted);
	free(buffer);
}

void buffer_unlock_and_tidy(struct cumoor_buffer *buffer)
{
	struct source *stale_source = buffer->stale_source;
	size_t size = buffer->size;

	buffer->stale_source = NULL;
	if (buffer->orphaned && !buffer->acquires && !buffer->busy)
		unlock_and_free(buffer);
	else
		light_unlock(&buffer->lock);
	source_free(stale_source, size);
}

struct cumoor_buffer *cumoor_buffer_ref(struct cumoor_buffer *buffer)
{
	if (buffer)
		buffer->references++;
	return buffer;
}

/* After a fork the spill file is still the parent's, and at exit the driver may be gone. */
void cumoor_buffer_unref(struct cumoor_buffer *buffer)
{
	if (!buffer || --buffer->references || process_check())
		return;
	buffer_lock(buffer);
	buffer->orphaned = true;
	buffer_unlock(buffer);
}

size_t buffer_needs_on(struct cumoor_buffer *buffer, const struct cumoor_device *dev)
{
	const struct copy *copy;
	bool stays;

	buffer_lock(buffer);
	copy = copy_find(buffer, dev);
	stays = copy && copy_stays(copy);
	buffer_unlock(buffer);
	return stays ? 0 : round_up(buffer->size, BLOCK_ALIGN);
}

uint64_t buffer_version(struct cumoor_buffer *buffer)
{
	uint64_t version;

	buffer_lock(buffer);
	version = buffer->version;
	buffer_unlock(buffer);
	return version;
}

void buffer_expect(struct cumoor_buffer *buffer, uint64_t next_use)
{
	buffer_lock(buffer);
	buffer->next_use = next_use;
	for (struct copy *copy = buffer->copies; copy; copy = copy->next)
		if (copy->ptr && !copy->wrapped)
			evict_queue_update(copy);
	buffer_unlock(buffer);
}

static int lock_for(struct cumoor_buffer *buffer, const char *caller)
{
	int err = buffer ? process_check() : fail(-EINVAL, "%s: the buffer is NULL", caller);

	if (!err)
		buffer_lock(buffer);
	return err;
}

int cumoor_buffer_set_constant(struct cumoor_buffer *buffer, bool constant)
{
	int err = lock_for(buffer, __func__);

	if (err)
		return err;
	if (constant && buffer->writer)
		err = fail(-EBUSY, "the buffer is acquired for writing");
	else if (constant && !contents_beside(buffer, NULL))
		err = fail(-ENODATA, "the buffer needs its contents before it can be constant");
	else
		buffer->constant = constant;
	buffer_unlock(buffer);
	return err;
}

int cumoor_buffer_discard(struct cumoor_buffer *buffer)
{
	int err = lock_for(buffer, __func__);

	if (err)
		return err;
	if (!try_make_idle(buffer))
		err = fail(-EBUSY, "the buffer is acquired");
	else if (buffer->constant)
		err = fail(-EROFS, "a constant buffer cannot be discarded");
	else
		contents_discard(buffer);
	buffer_unlock(buffer);
	return err;
}

int cumoor_buffer_info(struct cumoor_buffer *buffer, struct cumoor_buffer_info *info)
{
	struct cumoor_buffer_info ours = { .struct_size = sizeof(ours) };
	int err = lock_for(buffer, __func__);

	if (err)
		return err;
	ours.size = buffer->size;
	ours.stored = buffer->source;
	ours.constant = buffer->constant;
	for (const struct copy *copy = buffer->copies; copy; copy = copy->next) {
		if (copy->dev)
			ours.devices |= (uint64_t)copy->current << copy->dev->index;
		else
			ours.host = copy->current;
	}
	buffer_unlock(buffer);
	return struct_copy_out(info, &ours);
}
