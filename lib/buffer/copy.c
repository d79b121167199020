// SPDX-License-Identifier: MIT
#include "buffer/copy.h"

#include "buffer/evict_queue.h"
#include "gc/gc.h"
#include "pool/alloc.h"
#include "pool/use.h"

int copy_get(struct cumoor_buffer *buffer, struct cumoor_device *dev, struct copy **copy)
{
	assert_held(&buffer->lock);
	*copy = copy_find(buffer, dev);
	if (*copy)
		return 0;
	*copy = malloc(sizeof(**copy));
	if (!*copy)
		return fail_no_memory();
	**copy = (struct copy){ .buffer = buffer, .dev = dev, .next = buffer->copies };
	buffer->copies = *copy;
	return 0;
}

void fences_keep(struct fence_set *set, struct fence fence)
{
	if (set->count == set->room)
		fence_set_prune(set);
	if (fence_set_add(set, fence))
		fence_wait(fence);
}

void use_or_wait(const void *ptr, struct fence fence)
{
	if (!fence_passed(fence) && use_until(ptr, fence))
		fence_wait(fence);
}

/*
 * Most blocks are left with one fence, on their own stream, and then go straight back to it. Every
 * reader has waited for the write.
 */
static void memory_free(struct copy *copy)
{
	struct fence last = copy->written;
	struct account *account;
	bool read = false;

	for (size_t i = 0; i < copy->readers.count; i++) {
		struct fence reader = copy->readers.fences[i];

		if (fence_passed(reader))
			continue;
		if (read)
			use_or_wait(copy->ptr, last);
		last = reader;
		read = true;
	}
	account = copy->dev ? copy->dev->account : NULL;
	if (!account && account_get(NULL, &account))
		return;
	if (!last.seq && copy->dev)
		last.timeline = copy->dev->gc->legacy;
	if (!free_after(account, copy->ptr, last))
		return;
	fence_wait(last);
	last.seq = 0;
	free_after(account, copy->ptr, last);
}

static noinline int allocate_slowly(struct copy *copy, struct cumoor_device *near, cumoor_stream s,
				    void **ptr)
{
	struct cumoor_buffer *buffer = copy->buffer;
	int err;

	buffer_unlock_busy(buffer, copy->dev ? BUSY_NEEDS_ANY_MEMORY : BUSY_NEEDS_PINNED);
	allocation_begin(copy->dev);
	if (copy->dev)
		err = alloc_generally(copy->dev, NULL, buffer->size, buffer->place, s, ptr);
	else
		err = cumoor_pinned_alloc(near ? near->info.node : -1, buffer->size, ptr);
	allocation_end(copy->dev);
	buffer_relock(buffer);
	return err;
}

static void forget_memory(struct copy *copy)
{
	copy->ptr = NULL;
	copy->written = (struct fence){ 0 };
	copy->readers.count = 0;
}

static int enqueue(struct copy *copy)
{
	int err = evict_queue_add(copy);

	if (err) {
		memory_free(copy);
		forget_memory(copy);
	}
	return err;
}

int copy_allocate(struct copy *copy, struct cumoor_device *near, cumoor_stream s)
{
	const struct cumoor_buffer *buffer = copy->buffer;
	bool may_be_warm = copy->dev && !priority_is_taken(copy->dev);
	void *ptr = may_be_warm ? alloc_if_warm(copy->dev, buffer->size, buffer->place, s) : NULL;
	int err = ptr ? 0 : allocate_slowly(copy, near, s, &ptr);

	if (err)
		return err;
	copy->ptr = ptr;
	return enqueue(copy);
}

/* The memory's last owner may be at work on it until then. */
int copy_allocate_after(struct copy *copy, const struct stream *stream)
{
	int err = copy_allocate(copy, NULL, stream->handle);

	if (!err)
		copy->written = stream_fence(stream);
	return err;
}

void copy_drop(struct copy *copy)
{
	assert_held(&copy->buffer->lock);
	invariant(!copy->request);
	copy->current = false;
	if (!copy->ptr || copy_stays(copy))
		return;
	memory_free(copy);
	evict_queue_remove(copy);
	forget_memory(copy);
}

static void hand_over(struct copy *to, struct copy *from)
{
	struct fence_set unused = to->readers;

	to->ptr = from->ptr;
	to->written = from->written;
	to->readers = from->readers;
	from->readers = unused;
	forget_memory(from);
}

void copy_move_out(struct copy *copy, struct copy *vacated)
{
	evict_queue_remove(copy);
	hand_over(vacated, copy);
}

int copy_move_in(struct copy *copy, struct copy *vacated)
{
	hand_over(copy, vacated);
	return enqueue(copy);
}

void vacated_free(struct copy *vacated)
{
	if (vacated->ptr)
		memory_free(vacated);
	fence_set_free(&vacated->readers);
}

void copy_unwrap(struct copy *copy)
{
	copy->current = copy->wrapped = copy->pageable = false;
	forget_memory(copy);
}
