// SPDX-License-Identifier: MIT
#include "checkpoint/write/writer.h"

#include <unistd.h>

#include "safetensors/header.h"
#include "safetensors/seal.h"
#include "stage/stager.h"

#define NEW_FILE "the new file"

int writer_hold_stager(struct writer *writer)
{
	return writer->stager ? 0 : stager_hold(writer->dev, &writer->stager);
}

void writer_drop_stager(struct writer *writer)
{
	if (writer->stager)
		stager_drop(writer->stager);
	writer->stager = NULL;
}

void writer_close(struct writer *writer)
{
	writer_drop_stager(writer);
	if (writer->has_partial)
		close(writer->partial_fd);
}

static int file_get(struct writer *writer, size_t number, int *fd)
{
	int err;

	if (writer->has_partial && writer->partial == number) {
		writer->has_partial = false;
		*fd = writer->partial_fd;
		return 0;
	}
	tally_reset(writer->layout->files[number].tally);
	err = draft_create(writer->draft, PATH("%zu", number), fd);
	if (err)
		return err;
	err = file_reserve(*fd, NEW_FILE, 0, writer->layout->images[number].size);
	if (err)
		close(*fd);
	return err;
}

/* The file that is being written. */
struct output {
	struct writer *writer;
	int fd;
	struct tally *tally; /* NULL for the header, which also counts as no progress */
	uint64_t written;
};

/* Unless the segments are few and small, @stager is where to find the stager, or NULL for any. */
static int write_transfer(struct output *output, struct cumoor_device *dev, cumoor_stream s,
			  const struct segment *segments, size_t count, struct stager **stager)
{
	struct writer *writer = output->writer;
	struct transfer *transfer;
	uint64_t bytes = 0;
	int err;

	if (!count)
		return 0;
	for (size_t i = 0; i < count; i++)
		bytes += segments[i].size * segments[i].rows;
	err = transfer_new(dev, TO_FILE, count, bytes, &transfer);
	for (size_t i = 0; i < count && !err; i++) {
		struct segment segment = segments[i];

		segment.tally = output->tally;
		err = transfer_add(transfer, segment, output->fd, NEW_FILE);
	}
	if (!err && stager && !*stager && !transfer_is_small(transfer))
		err = stager_hold(dev, stager);
	if (!err)
		err = transfer_start(transfer, stager ? *stager : NULL, s);
	while (!err) {
		err = writer->tick(writer, writer->written + output->written +
						   (output->tally ? transfer->request.moved : 0));
		if (!err && dispatcher_wait(transfer, WRITER_TICK_NS))
			break;
	}
	output->written += output->tally ? bytes : 0;
	return transfer_end(transfer, err, s);
}

static int write_segments(struct output *output, const struct segment *segments, size_t count)
{
	struct writer *writer = output->writer;

	return write_transfer(output, writer->dev, writer->stream, segments, count,
			      &writer->stager);
}

/* What a snapshot has left, which may begin within a row. */
static int write_rest(struct output *output, const struct file_image *image)
{
	struct segment cut[2];

	if (!image->row_taken)
		return write_segments(output, image->segments, image->count);
	cut[0] = cut[1] = *image->segments;
	cut[0].ptr += image->row_taken;
	cut[0].offset += image->row_taken;
	cut[0].size -= image->row_taken;
	cut[0].rows = 1;
	cut[1].ptr += cut[1].pitch;
	cut[1].offset += cut[1].size;
	cut[1].rows--;
	return write_segments(output, cut, cut[1].rows ? 2 : 1)
		       ?: write_segments(output, image->segments + 1, image->count - 1);
}

/* For when buffers have left no pinned memory for slots, which small transfers do without. */
static int write_in_pieces(struct output *output, struct cumoor_device *dev, cumoor_stream s,
			   const struct segment *segment)
{
	int err = 0;

	for (uint64_t row = 0; row < segment->rows; row++) {
		for (size_t at = 0; at < segment->size && !err; at += INLINE_BYTES) {
			struct segment piece = { .ptr = segment->ptr + row * segment->pitch + at,
						 .size = min_u64(segment->size - at, INLINE_BYTES),
						 .offset =
							 segment->offset + row * segment->size + at,
						 .rows = 1 };

			err = write_transfer(output, dev, s, &piece, 1, NULL);
		}
	}
	return err;
}

static int write_from_device(struct output *output, struct cumoor_device *dev, cumoor_stream s,
			     const struct segment *segments, size_t count)
{
	struct stager *stager;
	int err = device_call(dev, stream_sync, s);

	if (err)
		return err;
	err = stager_hold(dev, &stager);
	if (!err) {
		err = write_transfer(output, dev, s, segments, count, &stager);
		stager_drop(stager);
	} else if (err == -ENOMEM || err == -EDQUOT) {
		err = 0;
		for (size_t i = 0; i < count && !err; i++)
			err = write_in_pieces(output, dev, s, &segments[i]);
	}
	return err;
}

static int write_acquired(struct output *output, struct cumoor_device *dev, cumoor_stream s,
			  const struct segment_list *offsets, char *memory)
{
	struct segment *segments = calloc(offsets->count, sizeof(*segments));
	int err;

	if (!segments)
		return fail_no_memory();
	for (size_t i = 0; i < offsets->count; i++) {
		segments[i] = offsets->items[i];
		segments[i].ptr = memory + (uintptr_t)segments[i].ptr;
		segments[i].host = !dev;
	}
	err = dev ? write_from_device(output, dev, s, segments, offsets->count)
		  : write_transfer(output, NULL, NULL, segments, offsets->count, NULL);
	free(segments);
	return err;
}

static cumoor_stream stream_on(const struct writer *writer, const struct cumoor_device *dev)
{
	return dev == writer->home ? writer->stream : NULL;
}

/* Where its contents are. If they are only on disk, on the host, or else where there is room. */
static int acquire_in_place(const struct writer *writer, struct cumoor_access *access,
			    struct cumoor_device **dev)
{
	struct cumoor_buffer_info info = { .struct_size = sizeof(info) };
	int err = cumoor_buffer_info(access->buffer, &info);

	*dev = NULL;
	if (!err && info.devices && !info.host)
		err = cumoor_device_get(__builtin_ctzll(info.devices), dev);
	if (err)
		return err;
	err = cumoor_acquire(*dev, access, 1, stream_on(writer, *dev));
	if ((err != -ENOMEM && err != -EDQUOT) || *dev || !writer->home)
		return err;
	*dev = writer->home;
	return cumoor_acquire(*dev, access, 1, writer->stream);
}

static int write_buffer(struct output *output, const struct buffer_slice *buffer)
{
	struct cumoor_access access = { buffer->slice->buffer, CUMOOR_READ, NULL };
	struct cumoor_device *dev;
	struct error_text cause;
	int released, err = acquire_in_place(output->writer, &access, &dev);
	cumoor_stream s = stream_on(output->writer, dev);

	if (err)
		return fail_within(err, "the buffer of tensor \"%.200s\"", buffer->slice->name);
	err = write_acquired(output, dev, s, &buffer->segments, access.ptr);
	error_save(&cause);
	released = cumoor_release(dev, &access, 1, s);
	if (err)
		error_restore(&cause);
	return err ? err : released;
}

/* One at a time, and with no slots held in between, so that they need no more room than in use. */
static int write_buffers(struct output *output, const struct layout_file *file)
{
	int err = 0;

	if (file->buffer_count)
		writer_drop_stager(output->writer);
	for (size_t i = 0; i < file->buffer_count && !err; i++)
		err = write_buffer(output, &file->buffers[i]);
	return err;
}

/* It comes last, since it has the checksums. */
static int write_header(struct output *output, const struct layout_file *file)
{
	seal_close(file->header.ptr + LENGTH_BYTES, file->header.size - LENGTH_BYTES, file->tally);
	output->tally = NULL;
	return write_segments(output, &file->header, 1);
}

int writer_put(struct writer *writer, size_t number, bool copied)
{
	const struct file_image *image = &writer->layout->images[number];
	const struct layout_file *file = &writer->layout->files[number];
	struct output output = { .writer = writer, .tally = file->tally };
	bool last = copied || !image->copied_count;
	int err = file_get(writer, number, &output.fd);

	if (err)
		return err;
	if (copied)
		err = write_segments(&output, image->copied, image->copied_count);
	else
		err = write_rest(&output, image) ?: write_buffers(&output, file);
	if (!err && last)
		err = write_header(&output, file);
	if (err) {
		close(output.fd);
	} else if (last) {
		err = draft_seal(output.fd);
	} else {
		writer->has_partial = true;
		writer->partial = number;
		writer->partial_fd = output.fd;
	}
	writer->written += err ? 0 : output.written;
	return err;
}
