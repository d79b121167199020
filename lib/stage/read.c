// SPDX-License-Identifier: MIT
/* From files to the device. */

#include "stage/stager.h"
#include "sys/size.h"

#define INLINE_SEGMENTS 16

static int by_file_and_offset(const void *left, const void *right)
{
	const struct cumoor_segment *a = left, *b = right;

	return a->fd != b->fd ? compare_u64(a->fd, b->fd) : compare_u64(a->offset, b->offset);
}

static int segment_add(struct cumoor_request *request, const struct cumoor_segment *segment)
{
	struct source *source;
	int err;

	if (segment->size > INT64_MAX || segment->offset > INT64_MAX - segment->size)
		return fail(-EINVAL, "%s bytes at offset %s are beyond any file",
			    COUNT(segment->size), COUNT(segment->offset));
	err = request_source(request, segment->fd, NULL, &source);
	if (!err)
		err = source_check(source, segment->offset + segment->size);
	if (!err)
		err = destination_check(request->dev, segment->ptr, segment->size);
	if (!err)
		request->segments[request->count++] = (struct segment){
			segment->ptr, segment->size, segment->offset, 1, 0, source
		};
	return err;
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

static int read_prepare(struct cumoor_device *dev, const struct cumoor_segment *segments,
			size_t count, cumoor_stream s, struct cumoor_request **request)
{
	int err = device_refuse_capture(dev, s, "reading a file");

	if (!err)
		err = request_new(dev, FILE_TO_DEVICE, count, request);
	if (err)
		return err;
	err = request_fill(*request, segments, count);
	if (err)
		request_free(*request);
	return err;
}

static int read_segment_here(struct cumoor_device *dev, const struct segment *segment,
			     cumoor_stream s)
{
	size_t lead = segment->offset % DIRECT_ALIGN;
	autofree char *bounce = bounce_alloc(lead + segment->size);
	struct file_read read = { .start = segment->offset,
				  .end = segment->offset + segment->size };
	int err;

	if (!bounce)
		return fail_no_memory();
	read.buffer = bounce + lead;
	err = source_read(segment->source, &read, source_is_cold(segment->source, &read));
	return err ? err : copy_and_sync(dev, segment->device, bounce + lead, segment->size, s);
}

/* The stream is idle. */
static int read_start(struct cumoor_request *request, cumoor_stream s)
{
	int err = 0;

	if (request->total > INLINE_BYTES || request->count > INLINE_SEGMENTS)
		return stager_submit(request);
	for (size_t i = 0; i < request->count && !err; i++)
		err = read_segment_here(request->dev, &request->segments[i], s);
	request->moved = request->total;
	request->done = true;
	holds_drop(&request->holds);
	return err;
}

int cumoor_read(struct cumoor_device *dev, void *dst, size_t size, int fd, uint64_t offset,
		cumoor_stream s)
{
	struct cumoor_segment segment = { dst, size, offset, fd };
	struct cumoor_request *request;
	int err = device_check(dev);

	if (err || !size)
		return err;
	err = read_prepare(dev, &segment, 1, s, &request);
	if (err)
		return err;
	err = device_call(dev, stream_sync, s);
	if (!err)
		err = read_start(request, s);
	if (!err)
		return cumoor_request_wait(request, s);
	request_free(request);
	return err;
}

static int read_start_later(struct cumoor_request *request, cumoor_stream s)
{
	int err = 0;

	for (size_t i = 0; i < request->count && !err; i++)
		err = holds_add(&request->holds, request->segments[i].device);
	if (!err && request->count)
		err = device_call(request->dev, stream_query, s);
	if (err != -EAGAIN)
		return err ? err : read_start(request, s);
	err = fence_record(request->dev, s, &request->start);
	return err ? err : stager_submit(request);
}

int cumoor_read_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		      size_t count, cumoor_stream s, struct cumoor_request **out)
{
	struct cumoor_request *request;
	int err = out && (segments || !count) ? device_check(dev) : fail_null();

	if (!err)
		err = read_prepare(dev, segments, count, s, &request);
	if (err)
		return err;
	err = read_start_later(request, s);
	if (err)
		request_free(request);
	else
		*out = request;
	return err;
}
