// SPDX-License-Identifier: MIT
/* Loading slices: those in memory together, and then the buffers one at a time. */

#include <string.h>

#include "checkpoint/slice.h"
#include "safetensors/dtype.h"
#include "safetensors/load/load.h"
#include "safetensors/slices/name.h"
#include "sys/error.h"

struct restore {
	struct cumoor_device *dev;
	cumoor_stream stream;
	const struct cumoor_model *model;
	cumoor_progress_fn progress;
	void *data;
	uint64_t done, total;
};

static int check_same(const struct cumoor_tensor *stored, const struct cumoor_tensor *wanted)
{
	if (!strcmp(stored->dtype, wanted->dtype) && stored->dims == wanted->dims &&
	    (!stored->dims ||
	     !memcmp(stored->shape, wanted->shape, stored->dims * sizeof(*stored->shape))))
		return 0;
	return fail(-EINVAL, "it was saved as %s %s, not as %s %s", stored->dtype,
		    list_format(stored->shape, stored->dims).s, wanted->dtype,
		    list_format(wanted->shape, wanted->dims).s);
}

static int slice_locate(const struct restore *restore, const struct cumoor_slice *slice,
			const struct cumoor_tensor **tensor, struct box *box, bool *host)
{
	struct cumoor_tensor wanted;
	int err = cumoor_model_find(restore->model, slice->name, tensor);

	if (err)
		return err;
	err = array_describe(&wanted, slice) ?: check_same(*tensor, &wanted) ?: box_of_slice(box, *tensor, slice);
	if (!err && box_elements(box))
		err = slice_check_memory(restore->dev, slice, box, host);
	return err ? fail_within(err, "%s: tensor \"%.200s\"", (*tensor)->file, slice->name) : 0;
}

static bool report(uint64_t done, uint64_t total, void *data)
{
	const struct restore *restore = data;

	return restore->progress(restore->done + done, restore->total, restore->data);
}

static struct load load_for(struct restore *restore, struct load_target *targets)
{
	return (struct load){ .dev = restore->dev,
			      .stream = restore->stream,
			      .progress = restore->progress ? report : NULL,
			      .data = restore,
			      .targets = targets };
}

/* This checks all the slices before it changes any. */
static int load_memory(struct restore *restore, const struct cumoor_slice *slices, size_t count)
{
	autofree struct load_target *targets = calloc(count + 1, sizeof(*targets));
	struct load load = load_for(restore, targets);
	int err = targets ? 0 : fail_no_memory();

	for (size_t i = 0; i < count && !err; i++) {
		const struct cumoor_tensor *tensor;
		bool host = false;
		struct box box;

		err = slices[i].name ? slice_locate(restore, &slices[i], &tensor, &box, &host)
				     : fail(-EINVAL, "slice %zu has no name", i);
		if (err || !box_elements(&box))
			continue;
		restore->total += box_elements(&box) * box.bits / 8;
		targets[i].ptr = slices[i].ptr;
		if (!slices[i].buffer)
			err = reading_add(&load.reading, tensor, &box, host, i);
	}
	if (!err)
		err = load_run(&load);
	restore->done = load.reading.wanted;
	reading_free(&load.reading);
	return err;
}

/* Where the box is all of its buffer, the old contents need not be moved. */
static enum cumoor_mode mode_for(const struct cumoor_slice *slice, const struct box *box)
{
	struct cumoor_buffer_info info = { .struct_size = sizeof(info) };

	return !slice->strides && !cumoor_buffer_info(slice->buffer, &info) &&
			       box_reach(box) == info.size
		       ? CUMOOR_OVERWRITE
		       : CUMOOR_WRITE;
}

static int load_buffer(struct restore *restore, const struct cumoor_slice *slice)
{
	struct cumoor_access access = { .buffer = slice->buffer };
	struct cumoor_device *place = restore->dev;
	struct load_target target = { 0 };
	struct load load = load_for(restore, &target);
	const struct cumoor_tensor *tensor;
	struct error_text cause;
	struct box box;
	int released, err = slice_locate(restore, slice, &tensor, &box, NULL);

	if (err || !box_elements(&box))
		return err;
	access.mode = mode_for(slice, &box);
	err = cumoor_acquire(place, &access, 1, restore->stream);
	if (err == -ENOMEM && place) {
		place = NULL;
		err = cumoor_acquire(place, &access, 1, restore->stream);
	}
	if (err)
		return fail_within(err, "the buffer for tensor \"%.200s\"", slice->name);
	target.ptr = (char *)access.ptr + slice->offset;
	err = reading_add(&load.reading, tensor, &box, !place, 0) ?: load_run(&load);
	restore->done += load.reading.wanted;
	reading_free(&load.reading);
	error_save(&cause);
	released = cumoor_release(place, &access, 1, restore->stream);
	if (err)
		error_restore(&cause);
	return err ? err : released;
}

int cumoor_load_slices(struct cumoor_device *dev, const struct cumoor_model *model,
		       const struct cumoor_slice *slices, size_t count, cumoor_progress_fn progress,
		       void *data, cumoor_stream s)
{
	struct restore restore = { dev, s, model, progress, data, 0, 0 };
	int err = model && (slices || !count) ? 0 : fail_null();

	if (!err && dev)
		err = device_check(dev) ?: device_refuse_capture(dev, s, "loading a model");
	if (!err)
		err = load_memory(&restore, slices, count);
	for (size_t i = 0; i < count && !err; i++)
		err = slices[i].buffer ? load_buffer(&restore, &slices[i]) : 0;
	if (!err && progress)
		progress(restore.total, restore.total, data);
	return err;
}
