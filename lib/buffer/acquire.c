// SPDX-License-Identifier: MIT
#include "buffer/acquire.h"

#include <string.h>

#include "buffer/copy.h"
#include "buffer/evict.h"
#include "buffer/evict_queue.h"
#include "buffer/fetch.h"
#include "buffer/source.h"
#include "gc/defer.h"
#include "pool/alloc.h"
#include "sys/size.h"
#include "sys/thread.h"

static int wait_for_turn(const struct acquire *acquire)
{
	struct cumoor_buffer *buffer = acquire->buffer;

	while (mode_writes(acquire->mode) ? buffer->acquires || buffer->busy : buffer->writer) {
		for (const struct acquire *other = buffer->acquires; other; other = other->next)
			if (other->thread == acquire->thread)
				return fail(-EDEADLK,
					    "this thread has the buffer acquired for %s: "
					    "release that first",
					    buffer->writer ? "writing" : "reading");
		buffer_wait(buffer);
	}
	return 0;
}

static int choose_copy(struct acquire *acquire)
{
	struct cumoor_buffer *buffer = acquire->buffer;
	struct copy *peer;
	int err = copy_get(buffer, acquire->dev, &acquire->copy);

	if (err || acquire->copy->current)
		return err;
	if (mode_reads(acquire->mode) && !contents_beside(buffer, NULL))
		return fail(-ENODATA, "a buffer of %s is read, but was never written",
			    SIZE(buffer->size));
	peer = acquire->mode == CUMOOR_OVERWRITE ? NULL : copy_to_share(buffer, acquire->dev);
	if (peer)
		acquire->copy = peer;
	return 0;
}

static int claim(const struct stream *stream, uint64_t thread, struct acquire *acquire)
{
	struct cumoor_buffer *buffer = acquire->buffer;
	int err;

	acquire->dev = stream->dev;
	acquire->stream = stream->handle;
	acquire->thread = thread;
	acquire->placed = acquire->blank = false;
	atomic_init(&acquire->granted, false);
	err = wait_for_turn(acquire);
	if (!err && buffer->constant && mode_writes(acquire->mode))
		err = fail(-EROFS, "a constant buffer cannot be written");
	if (!err)
		err = choose_copy(acquire);
	if (err)
		return err;
	acquire->next = buffer->acquires;
	buffer->acquires = acquire;
	acquire->copy->acquires++;
	buffer->writer = mode_writes(acquire->mode);
	buffer->version += buffer->writer;
	return 0;
}

static void unclaim(const struct acquire *acquire)
{
	struct cumoor_buffer *buffer = acquire->buffer;
	struct acquire **link = &buffer->acquires;

	while (*link != acquire)
		link = &(*link)->next;
	*link = acquire->next;
	acquire->copy->acquires--;
	buffer->writer = false;
	if (!buffer->acquires)
		buffer_wake(buffer);
}

static int wait_to_read(struct stream *stream, const struct acquire *acquire)
{
	const struct copy *copy = acquire->copy;
	const struct fence *earlier = fence_set_find(&copy->readers, stream->timeline);

	/* This stream has waited for the write before. */
	if (earlier && !fence_passed(*earlier))
		return 0;
	/* A late event for the write would make readers on other streams wait for this one. */
	if (copy->written.timeline == stream->timeline && !acquire->run)
		stream_cover(stream, copy->written.seq);
	return stream_wait(stream, copy->written);
}

static int wait_to_write(struct stream *stream, const struct cumoor_buffer *buffer)
{
	int err = buffer->evicted.count ? stream_wait_all(stream, &buffer->evicted) : 0;

	for (const struct copy *copy = buffer->copies; copy && !err; copy = copy->next) {
		err = copy->written.seq ? stream_wait(stream, copy->written) : 0;
		if (!err && copy->readers.count)
			err = stream_wait_all(stream, &copy->readers);
	}
	return err;
}

/* Make @stream wait for the work that came before, and give the copy's address. */
static int hand_out(struct stream *stream, struct acquire *acquire)
{
	int err = 0;

	if (!acquire->run || acquire->run != acquire->buffer->run)
		err = mode_writes(acquire->mode) ? wait_to_write(stream, acquire->buffer)
						 : wait_to_read(stream, acquire);
	acquire->placed = !err;
	acquire->ptr = acquire->copy->ptr;
	evict_queue_use(acquire->copy);
	return err;
}

/* Give its copy memory and, unless it will be overwritten, the contents. */
static int try_place(struct stream *stream, struct acquire *acquire)
{
	struct copy *copy = acquire->copy;
	int err = 0;

	buffer_wait_while_busy(acquire->buffer);
	if (acquire->mode == CUMOOR_OVERWRITE && copy->request)
		source_cancel(copy);
	acquire->blank = acquire->mode == CUMOOR_WRITE && !contents_beside(acquire->buffer, NULL);
	if (acquire->mode != CUMOOR_OVERWRITE && !acquire->blank)
		err = fetch(copy);
	else if (!copy->ptr)
		err = copy_allocate(copy, NULL, stream->handle);
	if (!err && copy->request)
		err = source_finish(copy);
	return err ? err : hand_out(stream, acquire);
}

static int place(struct stream *stream, struct acquire *acquire)
{
	int err;

	do
		err = try_place(stream, acquire);
	while (unlikely(is_no_room(err)) && make_more_room(stream->dev, acquire->buffer));
	return err;
}

static int zero(const struct stream *stream, const struct acquire *acquire)
{
	if (stream->dev)
		return device_call(stream->dev, fill, acquire->ptr, 0, acquire->buffer->size,
				   stream->handle);
	memset(acquire->ptr, 0, acquire->buffer->size);
	return 0;
}

void acquire_abandon(struct acquire *acquire, struct fence fence)
{
	struct copy *copy = acquire->copy;

	assert_held(&acquire->buffer->lock);
	if (mode_writes(acquire->mode)) {
		acquire->buffer->version--;
		acquire->buffer->run = 0;
	}
	if (mode_writes(acquire->mode) && !copy->current) {
		if (copy->ptr && !copy_stays(copy))
			use_or_wait(copy->ptr, fence);
		else
			fences_keep(&copy->readers, fence);
		copy_drop(copy);
	}
	unclaim(acquire);
}

static void abandon(const struct stream *stream, struct acquire *acquire)
{
	struct fence fence = acquire->blank ? stream_fence(stream) : (struct fence){ 0 };

	buffer_lock(acquire->buffer);
	acquire_abandon(acquire, fence);
	buffer_unlock(acquire->buffer);
}

/* Those of at least @size, then of half that, and so on: small ones fill what large ones leave. */
static int place_from(struct stream *stream, struct acquire *const *acquires, size_t count,
		      size_t size)
{
	int err = 0;

	for (;; size /= 2) {
		for (size_t i = 0; i < count && !err; i++) {
			if (!acquires[i]->placed && acquires[i]->buffer->size >= size) {
				buffer_lock(acquires[i]->buffer);
				err = place(stream, acquires[i]);
				buffer_unlock(acquires[i]->buffer);
			}
		}
		if (err || !size)
			return err;
	}
}

/* Claiming them all first keeps room for one from being made by evicting another. */
static int take(struct stream *stream, struct acquire *const *acquires, size_t count, bool packed)
{
	uint64_t thread = thread_serial();
	size_t claimed = 0;
	bool ready = true; /* all so far are placed, and none is blank */
	int err = 0;

	while (claimed < count && !err) {
		struct acquire *acquire = acquires[claimed];

		buffer_lock(acquire->buffer);
		err = claim(stream, thread, acquire);
		claimed += !err;
		if (!err && copy_is_ready(acquire->copy))
			err = hand_out(stream, acquire);
		if (!err && !acquire->placed && claimed == count && !packed)
			err = place(stream, acquire);
		buffer_unlock(acquire->buffer);
		ready &= acquire->placed && !acquire->blank;
	}
	if (!err && ready && stream->dev)
		return 0;
	if (!err)
		err = place_from(stream, acquires, count, packed ? MAX_BLOCK : 0);
	if (!err && !stream->dev)
		err = stream_finish_waits(stream);
	for (size_t i = 0; i < count && !err; i++)
		if (acquires[i]->blank)
			err = zero(stream, acquires[i]);
	while (err && claimed)
		abandon(stream, acquires[--claimed]);
	return err;
}

/* Their own copies may lie so that the rest cannot fit. Room for all in one piece moves them. */
static noinline bool make_room_for_all(const struct stream *stream, struct acquire *const *acquires,
				       size_t count)
{
	struct error_text why;
	size_t bytes = 0;
	void *all;
	int err;

	for (size_t i = 0; i < count; i++)
		bytes += buffer_needs_on(acquires[i]->buffer, stream->dev);
	error_save(&why);
	err = cumoor_alloc(stream->dev, bytes, stream->handle, &all);
	if (!err && all)
		free_untouched(stream->dev, all);
	error_restore(&why);
	return !err;
}

int acquire_all(struct stream *stream, struct acquire *const *acquires, size_t count)
{
	int err;

	if (unlikely(callbacks_muted))
		return fail(-EDEADLK, "a fill function cannot acquire buffers");
	err = take(stream, acquires, count, false);
	if (unlikely(err == -ENOMEM) && stream->dev && count > 1 &&
	    make_room_for_all(stream, acquires, count))
		err = take(stream, acquires, count, true);
	return err;
}

struct acquire *acquire_find(const struct cumoor_buffer *buffer, const struct stream *stream,
			     enum cumoor_mode mode)
{
	struct acquire *oldest = NULL;

	assert_held(&buffer->lock);
	for (struct acquire *acquire = buffer->acquires; acquire; acquire = acquire->next) {
		if (!acquire->granted || acquire->dev != stream->dev ||
		    acquire->stream != stream->handle || acquire->mode != mode)
			continue;
		if (acquire->thread == thread_serial())
			return acquire;
		/* That handle means another stream on each thread. */
		if (stream->handle != CUMOOR_STREAM_PER_THREAD)
			oldest = acquire;
	}
	return oldest;
}

/* The write has waited for all that came before it, so its fence stands for them. */
static void note_write(struct copy *written, struct fence fence)
{
	struct cumoor_buffer *buffer = written->buffer;

	if (buffer->source)
		source_cancel_all(buffer);
	if (buffer->source || buffer->copies->next)
		contents_drop(buffer, written);
	for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
		if (copy->ptr) {
			copy->written = fence;
			copy->readers.count = 0;
		}
	}
	buffer->evicted.count = 0;
	written->current = true;
}

void acquire_release(struct acquire *acquire, struct fence fence)
{
	struct cumoor_buffer *buffer = acquire->buffer;

	assert_held(&buffer->lock);
	if (mode_writes(acquire->mode))
		note_write(acquire->copy, fence);
	else
		fences_keep(&acquire->copy->readers, fence);
	buffer->run = mode_writes(acquire->mode) || buffer->run == acquire->run ? acquire->run : 0;
	unclaim(acquire);
}

/* In a chain the only reader is on the writer's stream, so its fence can replace the write's. */
void acquire_release_and_discard(struct acquire *acquire, struct fence fence)
{
	struct cumoor_buffer *buffer = acquire->buffer;
	struct copy *copy = acquire->copy;

	if (!mode_writes(acquire->mode) && !copy->readers.count &&
	    copy->written.timeline == fence.timeline && copy->written.seq <= fence.seq &&
	    copy->acquires == 1 && !buffer->busy) {
		copy->written = fence;
		buffer->run = buffer->run == acquire->run ? acquire->run : 0;
		unclaim(acquire);
	} else {
		acquire_release(acquire, fence);
	}
	contents_discard(buffer);
}
