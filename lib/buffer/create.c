// SPDX-License-Identifier: MIT
/* Creating buffers: empty, or from the caller's memory, a file or a function. */

#include <fcntl.h>
#include <sys/stat.h>

#include "buffer/copy.h"
#include "buffer/evict.h"
#include "buffer/source.h"
#include "place/place.h"
#include "pool/block.h"
#include "safetensors/file.h"
#include "safetensors/load/load.h"
#include "safetensors/slices/array.h"
#include "stage/segment.h"
#include "sys/size.h"

int cumoor_buffer_create(size_t size, struct cumoor_buffer **out)
{
	static _Atomic uint64_t serials;
	struct cumoor_buffer *buffer;
	int err = out ? library_start() : fail_null();

	if (err)
		return err;
	if (!size || size > MAX_BLOCK)
		return fail(-EINVAL, "a buffer cannot have %s bytes", COUNT(size));
	buffer = malloc(sizeof(*buffer));
	if (!buffer)
		return fail_no_memory();
	*buffer = (struct cumoor_buffer){ .size = size, .serial = ++serials, .references = 1 };
	buffer->place = place_of_caller(size);
	pressure_evictor = &buffer_evictor;
	*out = buffer;
	return 0;
}

static int classify(struct cumoor_device *dev, const void *ptr, size_t size,
		    enum cumoor_memory *kind)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };
	struct cumoor_device *asked = dev;
	int err = dev ? device_check(dev) : device_any(&asked);

	if (!err)
		err = range_classify(asked, ptr, size, kind);
	if (err)
		return err;
	if ((*kind == CUMOOR_MEMORY_DEVICE) != (dev != NULL))
		return fail(-EINVAL, "cannot wrap %p: it is not %s memory", ptr,
			    dev ? "device" : "host");
	if (dev && !cumoor_block_find(ptr, &block) && block.dev != dev)
		return fail(-EINVAL, "cannot wrap %p here: it is device %d's", ptr,
			    block.dev->index);
	return 0;
}

static int wrap(struct cumoor_buffer *buffer, struct cumoor_device *dev, void *ptr, cumoor_stream s)
{
	enum cumoor_memory kind;
	struct copy *copy;
	int err = classify(dev, ptr, buffer->size, &kind);

	if (!err)
		err = copy_get(buffer, dev, &copy);
	if (!err && dev)
		err = fence_after(dev, s, &copy->written);
	if (err)
		return err;
	copy->ptr = ptr;
	copy->current = copy->wrapped = true;
	copy->pageable = kind == CUMOOR_MEMORY_PAGEABLE;
	return 0;
}

int cumoor_buffer_wrap(struct cumoor_device *dev, void *ptr, size_t size, cumoor_stream s,
		       struct cumoor_buffer **out)
{
	struct cumoor_buffer *buffer;
	int err = ptr && out ? cumoor_buffer_create(size, &buffer) : fail_null();

	if (err)
		return err;
	buffer_lock(buffer);
	err = wrap(buffer, dev, ptr, s);
	buffer_unlock(buffer);
	if (err)
		cumoor_buffer_unref(buffer);
	else
		*out = buffer;
	return err;
}

static int create_stored(size_t size, const struct source *given, struct cumoor_buffer **buffer)
{
	struct source *source = malloc(sizeof(*source));
	int err = source ? cumoor_buffer_create(size, buffer) : fail_no_memory();

	if (err) {
		free(source);
		return err;
	}
	*source = *given;
	(*buffer)->source = source;
	return 0;
}

int cumoor_buffer_from_file(int fd, uint64_t offset, size_t size, struct cumoor_buffer **buffer)
{
	struct source source = { .fd = fd, .offset = offset };
	struct stat st;
	int err;

	if (fstat(fd, &st))
		return fail_errno(last_errno(), "descriptor %d", fd);
	if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
		return fail(-EBADF, "descriptor %d is not open for reading", fd);
	if (!S_ISREG(st.st_mode) && !S_ISBLK(st.st_mode))
		return fail(-EINVAL, "descriptor %d is neither a file nor a block device", fd);
	err = file_version_take(fd, &source.version);
	if (err)
		return fail_within(err, "descriptor %d", fd);
	if (S_ISREG(st.st_mode) && size > excess(source.version.size, offset))
		return fail(-ENODATA, "a buffer needs %s bytes at offset %s, but the file has %s",
			    COUNT(size), COUNT(offset), COUNT(source.version.size));
	source.device = st.st_dev;
	source.inode = st.st_ino;
	return create_stored(size, &source, buffer);
}

/* The source gets its own copy, since it may outlive the model. */
static int expect_checksums(struct source *source, const struct cumoor_tensor *tensor)
{
	struct tally *tally;
	int err = model_file_tally(tensor, tensor->offset, tensor->offset + tensor->bytes, &tally);

	if (!tally)
		return err;
	source->expected = tally_copy(tally);
	tally_free(tally);
	return source->expected ? 0 : fail_no_memory();
}

static int fill_from_slices(void *dst, size_t size, void *array)
{
	return load_to_host(array, dst);
}

/* The model is checked last, so the buffer's version of the file is the one that it describes. */
int cumoor_buffer_from_tensor(const struct cumoor_tensor *tensor, struct cumoor_buffer **out)
{
	struct cumoor_buffer *buffer = NULL;
	int err, stale;

	if (!tensor || !out)
		return fail_null();
	if (sliced_array_of(tensor))
		err = create_stored(
			tensor->bytes,
			&(struct source){ .fill = fill_from_slices,
					  .data = (void *)&sliced_array_of(tensor)->tensor,
					  .fill_explains = true },
			&buffer);
	else
		err = cumoor_buffer_from_file(tensor->fd, tensor->offset, tensor->bytes, &buffer)
			      ?: expect_checksums(buffer->source, tensor);
	stale = cumoor_tensor_check_stale(tensor);
	if (err || stale) {
		cumoor_buffer_unref(buffer);
		return fail_within(stale ? stale : err, "tensor \"%s\"", tensor->name);
	}
	*out = buffer;
	return 0;
}

int cumoor_buffer_from_callback(size_t size, int (*fill)(void *dst, size_t size, void *data),
				void *data, struct cumoor_buffer **buffer)
{
	return fill ? create_stored(size, &(struct source){ .fill = fill, .data = data }, buffer)
		    : fail_null();
}
