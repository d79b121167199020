// SPDX-License-Identifier: MIT
#include "checkpoint/write/layout.h"

#include "checkpoint/write/header.h"
#include "safetensors/seal.h"
#include "sys/containers/array.h"
#include "sys/error.h"

/* The format allows no padding, so this is what aligns every tensor to its elements. */
static int widest_first(const void *left, const void *right)
{
	const struct item *a = left, *b = right;

	return compare_u64(b->tensor.bits, a->tensor.bits) ?: compare_u64(a->position, b->position);
}

static int file_add(struct layout_file *file, const struct item *item, uint64_t step)
{
	uint64_t offset = file->header.size + item->tensor.offset;
	struct segment_list *list = &file->segments;

	seal_add_ranges(file->tally, offset, item->tensor.bytes, step);
	if (item->slice->buffer) {
		if (array_grow(&file->buffers, &file->buffer_room, file->buffer_count))
			return -ENOMEM;
		file->buffers[file->buffer_count] = (struct buffer_slice){ .slice = item->slice };
		list = &file->buffers[file->buffer_count++].segments;
	}
	return item_segments(item, offset, list);
}

static int file_lay_out(struct layout_file *file, struct file_image *image, struct item *items,
			size_t count, const char *const *metadata)
{
	size_t checksums = 0;
	uint64_t step;
	int err;

	qsort(items, count, sizeof(*items), widest_first);
	for (size_t i = 0; i < count; i++) {
		items[i].tensor.offset = image->size;
		image->size += items[i].tensor.bytes;
	}
	step = seal_step(image->size);
	for (size_t i = 0; i < count; i++)
		checksums += seal_count(items[i].tensor.bytes, step);
	file->tally = tally_new(checksums);
	err = file->tally ? header_make(&file->header, items, count, metadata, step)
			  : fail_no_memory();
	for (size_t i = 0; i < count && !err; i++)
		err = items[i].tensor.bytes ? file_add(file, &items[i], step) : 0;
	image->size += file->header.size;
	image->segments = file->segments.items;
	image->count = file->segments.count;
	image->excluded = file->buffer_count;
	return err;
}

/* A tensor is never split, so one that is over the limit gets a shard to itself. */
static size_t shard_length(const struct item *items, size_t count, uint64_t limit)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < count; i++) {
		if (limit && bytes && items[i].tensor.bytes > excess(limit, bytes))
			return i;
		bytes += items[i].tensor.bytes;
	}
	return count;
}

static int files_lay_out(struct layout *layout, struct item *items, size_t count,
			 const struct cumoor_save_options *options)
{
	int err = 0;

	/* There are no more files than tensors, but at least one. */
	layout->files = calloc(count + 1, sizeof(*layout->files));
	layout->images = calloc(count + 1, sizeof(*layout->images));
	if (!layout->files || !layout->images)
		return fail_no_memory();
	for (size_t at = 0, length; !err && (at < count || !layout->count); at += length) {
		size_t number = layout->count++;

		length = shard_length(items + at, count - at, options->shard_bytes);
		err = file_lay_out(&layout->files[number], &layout->images[number], items + at,
				   length, options->metadata);
	}
	return err;
}

int layout_make(struct layout *layout, struct cumoor_device *dev, const struct cumoor_slice *slices,
		size_t count, const struct cumoor_save_options *options)
{
	struct items items;
	int err = items_make(&items, dev, slices, count, !options->ranks);

	*layout = (struct layout){ .bytes = items.bytes,
				   .on_host = items.on_host,
				   .on_device = items.on_device };
	if (!err)
		err = metadata_check(options->metadata);
	if (!err)
		err = files_lay_out(layout, items.items, items.count, options);
	items_free(&items);
	return err;
}

static void file_free(struct layout_file *file)
{
	for (size_t i = 0; i < file->buffer_count; i++)
		free(file->buffers[i].segments.items);
	free(file->buffers);
	free(file->segments.items);
	free(file->header.ptr);
	tally_free(file->tally);
}

void layout_free(struct layout *layout)
{
	for (size_t i = 0; i < layout->count; i++) {
		file_free(&layout->files[i]);
		free(layout->images[i].copied);
	}
	free(layout->files);
	free(layout->images);
}
