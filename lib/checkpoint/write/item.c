// SPDX-License-Identifier: MIT
#include "checkpoint/write/item.h"

#include <string.h>

#include "checkpoint/slice.h"
#include "safetensors/dtype.h"
#include "safetensors/slices/array.h"
#include "safetensors/slices/name.h"
#include "sys/error.h"

static void item_free(const struct item *item)
{
	if (!item->renamed)
		return;
	free((void *)item->tensor.name);
	free((void *)item->tensor.shape);
}

/* Any number of ranks may have an empty box, so that never takes the name of its array. */
static bool is_whole(const struct cumoor_slice *slice, const struct box *box)
{
	if (!slice->start && !slice->count)
		return true;
	return box_elements(box) &&
	       !memcmp(box->count, box->shape, box->dims * sizeof(*box->shape));
}

static int item_rename(struct item *item, struct box *box)
{
	uint64_t *shape = calloc(box->dims + 1, sizeof(*shape));

	if (!box_elements(box)) {
		memset(box->start, 0, sizeof(box->start));
		memset(box->count, 0, sizeof(box->count));
	}
	item->renamed = true;
	item->tensor.shape = shape;
	item->tensor.name = slice_name(item->slice->name, box);
	if (!shape || !item->tensor.name)
		return fail_no_memory();
	memcpy(shape, box->count, box->dims * sizeof(*shape));
	if (tensor_measure(&item->tensor, &item->tensor.bytes))
		return fail(-EINVAL, "its slice %s", cumoor_error());
	return 0;
}

static int item_make(struct items *items, struct item *item, struct cumoor_device *dev)
{
	const struct cumoor_slice *slice = item->slice;
	struct box box;
	int err;

	if (!strcmp(slice->name, "__metadata__"))
		return fail(-EINVAL, "the format reserves that name");
	err = array_describe(&item->tensor, slice) ?: box_of_slice(&box, &item->tensor, slice);
	if (!err && !is_whole(slice, &box))
		err = item_rename(item, &box);
	item->tensor.file = "this save";
	if (err || !item->tensor.bytes)
		return err;
	err = slice_check_memory(dev, slice, &box, &item->host);
	if (!err && item->tensor.bytes > INT64_MAX / 2 - items->bytes)
		return fail(-EFBIG, "with it the tensors are larger than any file");
	items->bytes += item->tensor.bytes;
	items->on_host |= !slice->buffer && item->host;
	items->on_device |= !slice->buffer && !item->host;
	return err;
}

static int by_position(const void *left, const void *right)
{
	return compare_u64(((const struct item *)left)->position,
			   ((const struct item *)right)->position);
}

static int by_name(const void *left, const void *right)
{
	const struct item *a = left, *b = right;

	return strcmp(a->tensor.name, b->tensor.name) ?: by_position(a, b);
}

/* Only an array's empty slices may have one name. They are all alike, so one is kept. */
static int drop_repeats(struct items *items)
{
	struct item *all = items->items;
	size_t kept = 0;
	int err = 0;

	qsort(all, items->count, sizeof(*all), by_name);
	for (size_t i = 0; i < items->count; i++) {
		if (!kept || strcmp(all[kept - 1].tensor.name, all[i].tensor.name) != 0) {
			all[kept++] = all[i];
			continue;
		}
		if (!err && (!all[i].renamed || all[i].tensor.bytes))
			err = fail(-EINVAL, "there are two tensors called \"%.200s\"",
				   all[i].tensor.name);
		item_free(&all[i]);
	}
	items->count = kept;
	qsort(all, kept, sizeof(*all), by_position);
	return err;
}

int items_make(struct items *items, struct cumoor_device *dev, const struct cumoor_slice *slices,
	       size_t count, bool whole)
{
	int err;

	*items = (struct items){ .items = calloc(count + 1, sizeof(*items->items)) };
	if (!items->items)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++) {
		struct item *item = &items->items[items->count++];

		*item = (struct item){ .slice = &slices[i], .position = i };
		if (!slices[i].name)
			return fail(-EINVAL, "entry %zu has no name", i);
		err = item_make(items, item, dev);
		if (err)
			return fail_within(err, "tensor \"%.200s\"", slices[i].name);
	}
	err = drop_repeats(items);
	if (!err && whole)
		err = arrays_check(&items->items->tensor, items->count, sizeof(*items->items));
	return err;
}

void items_free(struct items *items)
{
	for (size_t i = 0; i < items->count; i++)
		item_free(&items->items[i]);
	free(items->items);
}

int item_segments(const struct item *item, uint64_t offset, struct segment_list *list)
{
	const struct cumoor_slice *slice = item->slice;
	uintptr_t base = slice->buffer ? slice->offset : (uintptr_t)slice->ptr;
	struct segment model = { .offset = offset,
				 .host = item->host,
				 .may_change = !slice->buffer };
	size_t first = list->count;
	struct box box;
	int err;

	box_whole(&box, &item->tensor);
	if (slice->strides)
		memcpy(box.strides, slice->strides, box.dims * sizeof(*box.strides));
	err = box_segments(&box, model, list);
	for (size_t i = first; i < list->count; i++)
		list->items[i].ptr = (char *)(base + (uintptr_t)list->items[i].ptr);
	return err ? fail_within(err, "tensor \"%.200s\"", slice->name) : 0;
}
