// SPDX-License-Identifier: MIT
#include "buffer/fetch.h"

#include "buffer/copy.h"
#include "buffer/evict_queue.h"
#include "buffer/move_stream.h"
#include "buffer/source.h"
#include "gc/meter.h"
#include "gc/timer.h"
#include "stage/transfer.h"

static enum cumoor_direction direction_of(const struct copy *to, const struct copy *from)
{
	if (!to->dev)
		return CUMOOR_DEVICE_TO_HOST;
	return from->dev ? CUMOOR_PEER_TO_DEVICE : CUMOOR_HOST_TO_DEVICE;
}

/* This waits for the stream. Staging counts its own traffic, and small pieces need no slots. */
static int copy_pageable(const struct stream *stream, const struct copy *to,
			 const struct copy *from)
{
	size_t size = to->buffer->size;
	int err;

	buffer_unlock_busy(to->buffer, BUSY_NEEDS_PINNED);
	err = cumoor_copy(stream->dev, to->ptr, from->ptr, size, stream->handle);
	if (is_no_room(err)) {
		err = 0;
		for (size_t at = 0; at < size && !err; at += INLINE_BYTES)
			err = cumoor_copy(stream->dev, (char *)to->ptr + at, (char *)from->ptr + at,
					  min_u64(size - at, INLINE_BYTES), stream->handle);
	}
	buffer_relock(to->buffer);
	return err;
}

static int queue_copy(const struct stream *stream, const struct copy *to, const struct copy *from,
		      struct fence *done)
{
	struct reading reading = { .direction = direction_of(to, from), .bytes = to->buffer->size };
	struct gc *gc = stream->dev->gc;
	int err;

	if (to->pageable || from->pageable) {
		err = copy_pageable(stream, to, from);
		*done = stream_fence(stream);
		return err;
	}
	reading.start = timer_record(gc, stream->handle);
	err = cumoor_copy(stream->dev, to->ptr, from->ptr, reading.bytes, stream->handle);
	reading.end = reading.start && !err ? timer_record(gc, stream->handle) : NULL;
	reading.after = *done = stream_fence(stream);
	if (err)
		timer_put(gc, reading.start);
	else
		meter_add(gc, &reading);
	return err;
}

static int move_at(struct stream *stream, struct copy *to, struct copy *from)
{
	struct fence done;
	int err = to->ptr ? stream_wait(stream, to->written)
			  : copy_allocate(to, from->dev, stream->handle);

	if (!err)
		err = stream_wait_all(stream, &to->readers);
	if (!err)
		err = stream_wait(stream, from->written);
	if (err)
		return err;
	err = queue_copy(stream, to, from, &done);
	fences_keep(&from->readers, done);
	to->written = done;
	to->readers.count = 0;
	return err;
}

static int move(struct copy *to, struct copy *from)
{
	struct stream stream;
	int err = move_stream_open(&stream, to->dev ? to->dev : from->dev, to->dev, from->written);

	if (err)
		return err;
	err = move_at(&stream, to, from);
	stream_close(&stream);
	to->current = !err;
	if (err)
		copy_drop(to);
	else
		evict_queue_touch(from);
	return err;
}

/* Whether @dev's copies and kernels can reach @owner's memory. The first call arranges it. */
static bool peer_reaches(struct cumoor_device *dev, struct cumoor_device *owner)
{
	static _Atomic int8_t answers[MAX_DEVICES][MAX_DEVICES]; /* 1 or -1, once it is known */
	_Atomic int8_t *answer = &answers[dev->index][owner->index];

	if (!*answer && settings.peer != PEER_OFF) {
		int err = cumoor_peer_enable(owner, dev);

		if (!err || err == -ENOTSUP)
			*answer = err ? -1 : 1;
	}
	return *answer > 0;
}

static struct copy *peer_copy(const struct cumoor_buffer *buffer, struct cumoor_device *dev)
{
	for (struct copy *copy = buffer->copies; copy; copy = copy->next)
		if (copy->dev && copy->dev != dev && copy_is_ready(copy) &&
		    peer_reaches(dev, copy->dev))
			return copy;
	return NULL;
}

/* Peer access covers the pool's memory, but perhaps not the caller's. */
struct copy *copy_to_share(const struct cumoor_buffer *buffer, struct cumoor_device *dev)
{
	bool wanted = settings.peer == PEER_SHARE && dev && !buffer->constant;
	const struct copy *own = wanted ? copy_find(buffer, dev) : NULL;
	struct copy *peer = wanted && !(own && own->fixed) ? peer_copy(buffer, dev) : NULL;

	assert_held(&buffer->lock);
	return peer && !peer->wrapped ? peer : NULL;
}

static struct copy *any_ready(const struct cumoor_buffer *buffer)
{
	struct copy *copy = buffer->copies;

	while (copy && !copy_is_ready(copy))
		copy = copy->next;
	return copy;
}

static int fetch_to_host(struct copy *copy)
{
	struct copy *from = any_ready(copy->buffer);

	return from ? move(copy, from) : source_read(copy);
}

/* With no room on the host either, the spill file is the way from one device to another. */
static int fetch_through_host(struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	struct copy *host;
	int err = copy_get(buffer, NULL, &host);

	if (!err)
		err = fetch_to_host(host);
	if (!err)
		return move(copy, host);
	if (!is_no_room(err) || buffer->source || !settings.spill_dir)
		return err;
	err = source_spill(any_ready(buffer));
	return err ? err : source_read(copy);
}

static int fetch_to_device(struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	struct copy *from = peer_copy(buffer, copy->dev), *host = copy_find(buffer, NULL);

	if (!from && host && host->current && !source_finish(host))
		from = host;
	if (from)
		return move(copy, from);
	if (buffer->source && !buffer->source->fill)
		return source_read(copy);
	return fetch_through_host(copy);
}

int fetch(struct copy *copy)
{
	int err;

	assert_held(&copy->buffer->lock);
	if (copy->current)
		return 0;
	copy->buffer->run = 0;
	err = copy->dev ? fetch_to_device(copy) : fetch_to_host(copy);
	evict_queue_unstrand(copy->buffer);
	return err;
}
