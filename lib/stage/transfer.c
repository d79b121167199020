// SPDX-License-Identifier: MIT
#include "stage/transfer.h"

#include <string.h>

#include "stage/stager.h"
#include "sys/size.h"

#define INLINE_SEGMENTS 16

static int by_file_and_offset(const void *left, const void *right)
{
	const struct cumoor_segment *a = left, *b = right;

	return a->fd != b->fd ? compare_u64(a->fd, b->fd) : compare_u64(a->offset, b->offset);
}

int segment_classify(struct cumoor_device *dev, struct segment *segment)
{
	enum cumoor_memory kind = CUMOOR_MEMORY_PAGEABLE;
	int err = 0;

	if (!segment->ptr)
		return fail(-EINVAL, "the address of %s bytes is NULL", COUNT(segment->size));
	if (dev)
		err = range_classify(dev, segment->ptr, segment->size, &kind);
	segment->host = kind != CUMOOR_MEMORY_DEVICE;
	return err;
}

static int segment_add(struct cumoor_request *request, const struct cumoor_segment *given)
{
	struct segment *segment = &request->segments[request->count++];
	int err;

	if (given->size > INT64_MAX || given->offset > INT64_MAX - given->size)
		return fail(-EINVAL, "%s bytes at offset %s are beyond any file",
			    COUNT(given->size), COUNT(given->offset));
	*segment = (struct segment){
		.ptr = given->ptr, .size = given->size, .offset = given->offset, .rows = 1
	};
	err = request_channel(request, given->fd, NULL, &segment->channel);
	if (!err)
		err = channel_check(segment->channel, given->offset + given->size);
	if (!err && request->direction == TO_FILE && request->count > 1 &&
	    segment[-1].channel == segment->channel &&
	    segment[-1].offset + segment[-1].size > segment->offset)
		return fail(-EINVAL, "two segments would both write byte %s of one file",
			    COUNT(segment->offset));
	return err ? err : segment_classify(request->dev, segment);
}

static int request_fill(struct cumoor_request *request, const struct cumoor_segment *segments,
			size_t count)
{
	autofree struct cumoor_segment *sorted = calloc(count + 1, sizeof(*sorted));
	size_t kept = 0;
	int err = 0;

	if (!sorted)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++) {
		if (segments[i].size)
			sorted[kept++] = segments[i];
		request->total += segments[i].size;
	}
	qsort(sorted, kept, sizeof(*sorted), by_file_and_offset);
	for (size_t i = 0; i < kept && !err; i++)
		err = segment_add(request, &sorted[i]);
	request->released = request->count;
	return err;
}

static int prepare(struct cumoor_device *dev, enum direction direction,
		   const struct cumoor_segment *segments, size_t count, cumoor_stream s,
		   struct cumoor_request **request)
{
	int err = device_refuse_capture(dev, s,
					direction == TO_FILE ? "writing a file" : "reading a file");

	if (!err)
		err = request_new(dev, direction, count, request);
	if (err)
		return err;
	err = request_fill(*request, segments, count);
	if (err)
		request_free(*request);
	return err;
}

static int copy_here(struct cumoor_device *dev, const struct segment *segment, void *dst,
		     const void *src, cumoor_stream s)
{
	if (!segment->host)
		return copy_and_sync(dev, dst, src, segment->size, s);
	memcpy(dst, src, segment->size);
	return 0;
}

static int move_here(struct cumoor_device *dev, const struct segment *segment, cumoor_stream s)
{
	struct file_io io = { .start = segment->offset, .end = segment->offset + segment->size };
	size_t lead = segment->offset % DIRECT_ALIGN;
	autofree char *bounce = bounce_alloc(lead + segment->size);
	struct channel *channel = segment->channel;
	int err = 0;

	if (!bounce)
		return fail_no_memory();
	io.buffer = bounce + lead;
	if (channel->writing)
		err = copy_here(dev, segment, bounce + lead, segment->ptr, s);
	if (!err)
		err = channel_move(channel, &io, channel_is_cold(channel, &io));
	if (!err && !channel->writing)
		err = copy_here(dev, segment, segment->ptr, bounce + lead, s);
	return err;
}

bool transfer_is_small(uint64_t bytes, size_t segments)
{
	return bytes <= INLINE_BYTES && segments <= INLINE_SEGMENTS;
}

int transfer_start(struct cumoor_request *request, cumoor_stream s)
{
	int err = 0;

	if (!transfer_is_small(request->total, request->count))
		return stager_submit(request);
	request->ready_ns = now_ns();
	for (size_t i = 0; i < request->count && !err; i++)
		err = move_here(request->dev, &request->segments[i], s);
	request->moved = err ? 0 : request->total;
	request_count(request);
	request->done = true;
	holds_drop(&request->holds);
	return err;
}

static int transfer(struct cumoor_device *dev, enum direction direction,
		    const struct cumoor_segment *segment, cumoor_stream s)
{
	struct cumoor_request *request;
	int err = prepare(dev, direction, segment, 1, s, &request);

	if (err)
		return err;
	err = device_call(dev, stream_sync, s);
	if (!err)
		err = transfer_start(request, s);
	if (!err)
		return cumoor_request_wait(request, s);
	request_free(request);
	return err;
}

int cumoor_read(struct cumoor_device *dev, void *dst, size_t size, int fd, uint64_t offset,
		cumoor_stream s)
{
	struct cumoor_segment segment = { dst, size, offset, fd };
	int err = device_check(dev);

	return err || !size ? err : transfer(dev, FROM_FILE, &segment, s);
}

int cumoor_write(struct cumoor_device *dev, const void *src, size_t size, int fd, uint64_t offset,
		 cumoor_stream s)
{
	struct cumoor_segment segment = { (void *)src, size, offset, fd };
	int err = device_check(dev);

	return err || !size ? err : transfer(dev, TO_FILE, &segment, s);
}

static int start_after_stream(struct cumoor_request *request, cumoor_stream s)
{
	int err = 0;

	for (size_t i = 0; i < request->count && !err; i++)
		err = holds_add(&request->holds, request->segments[i].ptr);
	if (!err && request->count)
		err = device_call(request->dev, stream_query, s);
	if (err != -EAGAIN)
		return err ? err : transfer_start(request, s);
	err = fence_record(request->dev, s, &request->start);
	return err ? err : stager_submit(request);
}

static int transfer_async(struct cumoor_device *dev, enum direction direction,
			  const struct cumoor_segment *segments, size_t count, cumoor_stream s,
			  struct cumoor_request **out)
{
	struct cumoor_request *request;
	int err = prepare(dev, direction, segments, count, s, &request);

	if (err)
		return err;
	err = start_after_stream(request, s);
	if (err)
		request_free(request);
	else
		*out = request;
	return err;
}

int cumoor_read_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		      size_t count, cumoor_stream s, struct cumoor_request **request)
{
	int err = request && (segments || !count) ? device_check(dev) : fail_null();

	return err ? err : transfer_async(dev, FROM_FILE, segments, count, s, request);
}

int cumoor_write_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		       size_t count, cumoor_stream s, struct cumoor_request **request)
{
	int err = request && (segments || !count) ? device_check(dev) : fail_null();

	return err ? err : transfer_async(dev, TO_FILE, segments, count, s, request);
}
