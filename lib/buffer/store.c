// SPDX-License-Identifier: MIT
#include "buffer/store.h"

#include <sys/stat.h>

#include "buffer/copy.h"
#include "buffer/mover.h"
#include "buffer/spill.h"
#include "gc/defer.h"
#include "stage/channel.h"
#include "sys/settings.h"

static int fences_wait(const struct copy *copy)
{
	int err = fence_wait(copy->written);

	return err ? err : fence_set_wait(&copy->readers);
}

/* The caller's functions may run, and staging may need pinned memory. */
static enum want call_begin(struct cumoor_buffer *buffer)
{
	callbacks_muted++;
	return buffer_want(buffer, WANT_ANYTHING);
}

static void call_end(struct cumoor_buffer *buffer, enum want before)
{
	buffer_want(buffer, before);
	callbacks_muted--;
}

static int fill_by_function(const struct store *store, const struct copy *copy)
{
	int err = store->fill(copy->ptr, copy->buffer->size, store->data);

	if (err)
		return fail_errno(err < 0 ? err : -EIO, "a buffer's fill function failed");
	return 0;
}

static int read_start(const struct store *store, struct copy *copy, struct cumoor_device *dev,
		      cumoor_stream s)
{
	struct cumoor_segment segment = { copy->ptr, copy->buffer->size, store->offset, store->fd };
	struct stat st;

	if (!store->spilled &&
	    (fstat(store->fd, &st) || st.st_dev != store->device || st.st_ino != store->inode))
		return fail(-EBADF, "a buffer's file, descriptor %d, has been closed", store->fd);
	return cumoor_read_async(dev, &segment, 1, s, &copy->request);
}

static int read_to_host(const struct store *store, struct copy *copy)
{
	struct cumoor_device *dev = copy->dev;
	cumoor_stream s;
	int err = copy->ptr ? fences_wait(copy) : copy_allocate(copy, NULL, NULL);

	if (err || store->fill)
		return err ? err : fill_by_function(store, copy);
	err = idle_stream(&dev, &s);
	return err ? err : read_start(store, copy, dev, s);
}

/* The read starts after a stream, since only that is sure to be done with the memory's last owner.
 */
static int read_to_device(const struct store *store, struct copy *copy)
{
	struct spot spot;
	int err = mover_open(&spot, copy->dev, true, (struct fence){ 0 });

	if (err)
		return err;
	err = copy->ptr ? fences_wait(copy) : copy_allocate(copy, NULL, spot.stream);
	if (!err)
		err = read_start(store, copy, copy->dev, spot.stream);
	spot_close(&spot);
	return err;
}

int store_read(struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	enum want before = call_begin(buffer);
	int err = (copy->dev ? read_to_device : read_to_host)(buffer->store, copy);

	call_end(buffer, before);
	if (err) {
		copy_drop(copy);
		return err;
	}
	copy->current = true;
	copy->written = (struct fence){ 0 };
	copy->readers.count = 0;
	return 0;
}

int store_finish(struct copy *copy)
{
	struct cumoor_device *dev = copy->dev;
	cumoor_stream s;
	int err;

	if (!copy->request)
		return 0;
	err = idle_stream(&dev, &s);
	if (err)
		return err;
	err = cumoor_request_wait(copy->request, s);
	copy->request = NULL;
	if (!err)
		err = device_call(dev, stream_sync, s);
	if (err)
		copy_drop(copy);
	return err;
}

static int write_out(const struct store *store, const struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	struct cumoor_device *dev = copy->dev;
	enum want before;
	cumoor_stream s;
	int err = idle_stream(&dev, &s);

	if (!err)
		err = file_reserve(store->fd, "the spill file", store->offset, buffer->size);
	if (!err)
		err = fence_wait(copy->written);
	if (err)
		return err;
	before = buffer_want(buffer, copy->dev ? WANT_PINNED : WANT_NOTHING);
	callbacks_muted++;
	err = cumoor_write(dev, copy->ptr, buffer->size, store->fd, store->offset, s);
	call_end(buffer, before);
	return err;
}

int store_spill(struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	struct store *store = calloc(1, sizeof(*store));
	int err =
		store ? spill_reserve(buffer->size, &store->fd, &store->offset) : fail_no_memory();

	if (err) {
		free(store);
		return err;
	}
	store->spilled = true;
	buffer->store = store;
	err = write_out(store, copy);
	if (!err)
		return 0;
	store_forget(buffer);
	return fail_within(err, "cannot spill to %s", settings.spill_dir);
}

void store_forget(struct cumoor_buffer *buffer)
{
	if (buffer->store->spilled)
		spill_release(buffer->size, buffer->store->offset);
	free(buffer->store);
	buffer->store = NULL;
}
