// SPDX-License-Identifier: MIT
#include "buffer/source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "buffer/copy.h"
#include "buffer/move_stream.h"
#include "stage/read_write.h"
#include "stage/spill.h"
#include "stage/transfer.h"
#include "sys/settings.h"

static struct cumoor_segment segment_of(const struct source *source, const struct copy *copy)
{
	return (struct cumoor_segment){ copy->ptr, copy->buffer->size, source->offset, source->fd };
}

/* For when pinned memory has no room for staging slots, which small pieces do without. */
static int move_in_pieces(const struct stream *stream, struct cumoor_segment whole, bool writing,
			  struct tally *tally)
{
	int err = 0;

	for (size_t at = 0; at < whole.size && !err; at += INLINE_BYTES) {
		size_t size = min_u64(whole.size - at, INLINE_BYTES);
		char *ptr = (char *)whole.ptr + at;

		if (writing)
			err = cumoor_write(stream->dev, ptr, size, whole.fd, whole.offset + at,
					   stream->handle);
		else
			err = read_tallied(
				stream->dev,
				&(struct cumoor_segment){ ptr, size, whole.offset + at, whole.fd },
				tally, stream->handle);
	}
	return err;
}

static int tally_get(const struct source *source, struct tally **tally)
{
	*tally = source->expected ? tally_copy(source->expected) : NULL;
	return source->expected && !*tally ? fail_no_memory() : 0;
}

static int read_in_pieces(const struct source *source, const struct stream *stream,
			  struct cumoor_segment whole)
{
	struct tally *tally;
	int err = tally_get(source, &tally) ?: move_in_pieces(stream, whole, false, tally);

	if (!err && tally)
		err = tally_verify(tally);
	tally_free(tally);
	return err;
}

static int call_function(const struct source *source, const struct copy *copy)
{
	int err = source->fill(copy->ptr, copy->buffer->size, source->data);

	if (source->fill_explains)
		return err;
	return err ? fail_errno(err < 0 ? err : -EIO, "a buffer's fill function failed") : 0;
}

/* It follows every read, and comes first too, where it explains what would make the read fail. */
static int check_unchanged(const struct source *source)
{
	struct stat st;
	int err;

	if (source->spilled)
		return 0;
	err = fstat(source->fd, &st) ? last_errno() : 0;
	if (err && err != -EBADF)
		return fail_errno(err, "cannot examine a buffer's file, descriptor %d", source->fd);
	if (err || st.st_dev != source->device || st.st_ino != source->inode)
		return fail(-EBADF, "a buffer's file, descriptor %d, has been closed", source->fd);
	err = file_version_check(source->fd, &source->version);
	return err ? fail_within(err, "a buffer's file, descriptor %d", source->fd) : 0;
}

/* A change to the file is the better reason for a read that ended with @err. */
static int read_result(const struct source *source, int err)
{
	int changed = check_unchanged(source);

	return changed ? changed : err;
}

static int read_start(const struct source *source, const struct copy *copy,
		      const struct stream *stream, struct cumoor_request **request)
{
	struct cumoor_segment whole = segment_of(source, copy);
	struct tally *tally;
	int err = check_unchanged(source) ?: tally_get(source, &tally);

	if (err)
		return err;
	err = read_verified_async(stream->dev, &whole, tally, stream->handle, request);
	return is_no_room(err) ? read_result(source, read_in_pieces(source, stream, whole)) : err;
}

/* Nobody adds a fence to a stale copy, so its fences can be read with the buffer unlocked. */
static int wait_for_users(const struct copy *copy, struct stream *stream)
{
	if (!copy->dev)
		return fence_wait(copy->written) ?: fence_set_wait(&copy->readers);
	return stream_wait(stream, copy->written) ?: stream_wait_all(stream, &copy->readers);
}

/* The fences stay, since a read that is cancelled may end before they have passed. */
static int read_on(struct copy *copy, struct stream *stream)
{
	const struct source *source = copy->buffer->source;
	struct cumoor_request *request = NULL;
	int err;

	buffer_unlock_busy(copy->buffer, BUSY_NEEDS_ANY_MEMORY);
	err = wait_for_users(copy, stream);
	if (!err)
		err = source->fill ? call_function(source, copy)
				   : read_start(source, copy, stream, &request);
	buffer_relock(copy->buffer);
	copy->request = request;
	return err;
}

/* On a device it starts after a move stream, which alone is done with the memory's last owner. */
int source_read(struct copy *copy)
{
	struct stream stream = { 0 };
	int err = copy->dev ? move_stream_open(&stream, copy->dev, true, (struct fence){ 0 })
			    : idle_stream(&stream.dev, &stream.handle);

	assert_held(&copy->buffer->lock);
	if (!err && !copy->ptr)
		err = copy_allocate(copy, NULL, stream.handle);
	if (!err)
		err = read_on(copy, &stream);
	stream_close(&stream);
	if (err) {
		copy_drop(copy);
		return err;
	}
	copy->current = true;
	return 0;
}

int source_finish(struct copy *copy)
{
	struct cumoor_device *dev = copy->dev;
	cumoor_stream s;
	int err;

	assert_held(&copy->buffer->lock);
	if (!copy->request)
		return 0;
	err = idle_stream(&dev, &s);
	if (err)
		return err;
	buffer_unlock_busy(copy->buffer, BUSY_WITH_IO);
	err = cumoor_request_wait(copy->request, s);
	if (!err)
		err = device_call(dev, stream_sync, s);
	err = read_result(copy->buffer->source, err);
	buffer_relock(copy->buffer);
	copy->request = NULL;
	if (err)
		copy_drop(copy);
	return err;
}

void source_cancel(struct copy *copy)
{
	buffer_unlock_busy(copy->buffer, BUSY_WITH_IO);
	cumoor_request_cancel(copy->request);
	buffer_relock(copy->buffer);
	copy->request = NULL;
	copy_drop(copy);
}

/* No read can start meanwhile: that waits while it is busy, and it stays locked in between. */
void source_cancel_all(struct cumoor_buffer *buffer)
{
	assert_held(&buffer->lock);
	for (struct copy *copy = buffer->copies; copy; copy = copy->next)
		if (unlikely(copy->request))
			source_cancel(copy);
}

/* The page cache would report a failure only once the last good copy was gone. */
static int write_back(const struct cumoor_segment *range)
{
	unsigned int flags =
		SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
	int err = sync_file_range(range->fd, (off_t)range->offset, (off_t)range->size, flags)
			  ? last_errno()
			  : 0;

	return err == -EIO || err == -ENOSPC || err == -EDQUOT ? fail_errno(err, "the spill file")
							       : 0;
}

static int write_out(const struct source *source, const struct copy *copy)
{
	struct cumoor_segment whole = segment_of(source, copy);
	struct stream stream = { .dev = copy->dev };
	int err = idle_stream(&stream.dev, &stream.handle);

	if (!err)
		err = file_reserve(whole.fd, "the spill file", whole.offset, whole.size);
	if (!err)
		err = fence_wait(copy->written);
	if (err)
		return err;
	err = cumoor_write(stream.dev, whole.ptr, whole.size, whole.fd, whole.offset,
			   stream.handle);
	if (is_no_room(err))
		err = move_in_pieces(&stream, whole, true, NULL);
	return err ? err : write_back(&whole);
}

static int spill(const struct copy *copy, struct source **out)
{
	size_t size = copy->buffer->size;
	struct source *source = calloc(1, sizeof(*source));
	int err = source ? spill_reserve(size, &source->fd, &source->offset) : fail_no_memory();

	if (err) {
		free(source);
		return err;
	}
	source->spilled = true;
	err = write_out(source, copy);
	if (err) {
		source_free(source, size);
		return fail_within(err, "cannot spill to %s", settings.spill_dir);
	}
	*out = source;
	return 0;
}

int source_spill(struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	struct source *source = NULL;
	int err;

	if (!settings.spill_dir)
		return fail(-ENOMEM, "pinned memory is full, and CUMOOR_SPILL_DIR is not set");
	buffer_unlock_busy(buffer, copy->dev ? BUSY_NEEDS_PINNED : BUSY_WITH_IO);
	err = spill(copy, &source);
	buffer_relock(buffer);
	buffer->source = source;
	return err;
}

void source_free(struct source *source, size_t size)
{
	if (source && source->spilled)
		spill_release(size, source->offset);
	if (source)
		tally_free(source->expected);
	free(source);
}
