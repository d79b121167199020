// SPDX-License-Identifier: MIT
/* The public calls that read and write files. */

#include "stage/read_write.h"

#include "stage/stager.h"
#include "sys/size.h"

static int by_file_and_offset(const void *left, const void *right)
{
	const struct cumoor_segment *a = left, *b = right;

	return a->fd != b->fd ? compare_u64(a->fd, b->fd) : compare_u64(a->offset, b->offset);
}

static int segment_add(struct transfer *transfer, const struct cumoor_segment *given)
{
	struct segment segment = {
		.ptr = given->ptr, .size = given->size, .offset = given->offset, .rows = 1
	};
	struct segment *added = &transfer->segments[transfer->count];
	int err;

	if (given->size > INT64_MAX || given->offset > INT64_MAX - given->size)
		return fail(-EINVAL, "%s bytes at offset %s are beyond any file",
			    COUNT(given->size), COUNT(given->offset));
	err = transfer_add(transfer, segment, given->fd, NULL);
	if (!err && transfer->direction == TO_FILE && transfer->count > 1 &&
	    added[-1].file == added->file && added[-1].offset + added[-1].size > added->offset)
		return fail(-EINVAL, "two segments would both write byte %s of one file",
			    COUNT(added->offset));
	return err ? err : segment_classify(transfer->dev, added);
}

static int prepare(struct cumoor_device *dev, enum direction direction,
		   const struct cumoor_segment *segments, size_t count, cumoor_stream s,
		   struct transfer **transfer)
{
	struct cumoor_segment *sorted;
	const char *action = direction == TO_FILE ? "writing a file" : "reading a file";
	int err = device_refuse_capture(dev, s, action);
	uint64_t total = 0;
	size_t kept = 0;

	if (err)
		return err;
	sorted = calloc(count + 1, sizeof(*sorted));
	if (!sorted)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++) {
		if (segments[i].size)
			sorted[kept++] = segments[i];
		total += segments[i].size;
	}
	qsort(sorted, kept, sizeof(*sorted), by_file_and_offset);
	err = transfer_new(dev, direction, kept, total, transfer);
	for (size_t i = 0; i < kept && !err; i++)
		err = segment_add(*transfer, &sorted[i]);
	free(sorted);
	return err;
}

static int move(struct cumoor_device *dev, enum direction direction,
		const struct cumoor_segment *segment, struct tally *tally, cumoor_stream s)
{
	struct transfer *transfer = NULL;
	int err = prepare(dev, direction, segment, 1, s, &transfer);

	if (!err) {
		transfer->segments->tally = tally;
		err = device_call(dev, stream_sync, s);
	}
	if (!err)
		err = transfer_start(transfer, NULL, s);
	return transfer_end(transfer, err, s);
}

int cumoor_read(struct cumoor_device *dev, void *dst, size_t size, int fd, uint64_t offset,
		cumoor_stream s)
{
	struct cumoor_segment segment = { dst, size, offset, fd };
	int err = device_check(dev);

	return err || !size ? err : move(dev, FROM_FILE, &segment, NULL, s);
}

int cumoor_write(struct cumoor_device *dev, const void *src, size_t size, int fd, uint64_t offset,
		 cumoor_stream s)
{
	struct cumoor_segment segment = { (void *)src, size, offset, fd };
	int err = device_check(dev);

	return err || !size ? err : move(dev, TO_FILE, &segment, NULL, s);
}

int read_tallied(struct cumoor_device *dev, const struct cumoor_segment *segment,
		 struct tally *tally, cumoor_stream s)
{
	return device_check(dev) ?: move(dev, FROM_FILE, segment, tally, s);
}

static int start_after_stream(struct transfer *transfer, cumoor_stream s)
{
	int err = 0;

	transfer->async = true;
	transfer->stream = s;
	for (size_t i = 0; i < transfer->count && !err; i++)
		err = block_refs_add(&transfer->refs, transfer->segments[i].ptr);
	if (!err && transfer->count)
		err = device_call(transfer->dev, stream_query, s);
	if (err != -EAGAIN)
		return err ? err : transfer_start(transfer, NULL, s);
	err = fence_record(transfer->dev, s, &transfer->start);
	return err ? err : stager_submit(NULL, transfer);
}

static int move_async(struct cumoor_device *dev, enum direction direction,
		      const struct cumoor_segment *segments, size_t count, struct tally *tally,
		      cumoor_stream s, struct cumoor_request **out)
{
	struct transfer *transfer = NULL;
	int err = prepare(dev, direction, segments, count, s, &transfer);

	if (!err && tally)
		transfer->tally = transfer->segments->tally = tally;
	else
		tally_free(tally);
	if (!err)
		err = start_after_stream(transfer, s);
	if (err)
		return transfer_end(transfer, err, s);
	*out = &transfer->request;
	return 0;
}

int read_verified_async(struct cumoor_device *dev, const struct cumoor_segment *segment,
			struct tally *tally, cumoor_stream s, struct cumoor_request **request)
{
	int err = device_check(dev);

	if (!err)
		return move_async(dev, FROM_FILE, segment, 1, tally, s, request);
	tally_free(tally);
	return err;
}

int cumoor_read_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		      size_t count, cumoor_stream s, struct cumoor_request **request)
{
	int err = request && (segments || !count) ? device_check(dev) : fail_null();

	return err ? err : move_async(dev, FROM_FILE, segments, count, NULL, s, request);
}

int cumoor_write_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		       size_t count, cumoor_stream s, struct cumoor_request **request)
{
	int err = request && (segments || !count) ? device_check(dev) : fail_null();

	return err ? err : move_async(dev, TO_FILE, segments, count, NULL, s, request);
}
