// SPDX-License-Identifier: MIT
/* Loading tensors, whole or sliced along one dimension, into device memory. */

#include "pool/alloc.h"
#include "safetensors/load/load.h"
#include "sys/settings.h"
#include "sys/size.h"

static int dim_check(const struct cumoor_tensor *tensor, unsigned int dim)
{
	if (dim < tensor->dims)
		return 0;
	return fail(-EINVAL,
		    "%s: tensor \"%s\" has %zu dimensions, so it cannot be sliced along %u",
		    tensor->file, tensor->name, tensor->dims, dim);
}

static int slice_check(const struct cumoor_part *part)
{
	const struct cumoor_tensor *tensor = part->tensor;
	int err = dim_check(tensor, part->dim);

	if (!err && (part->start > tensor->shape[part->dim] ||
		     part->count > tensor->shape[part->dim] - part->start))
		return fail(-EINVAL,
			    "%s: tensor \"%s\" has %s along dimension %u, so no %s from %s on",
			    tensor->file, tensor->name, COUNT(tensor->shape[part->dim]), part->dim,
			    COUNT(part->count), COUNT(part->start));
	return err;
}

/* The slice is not empty, so no product of the tensor's dimensions overflows. */
static int slice_locate(const struct cumoor_part *part, struct box *box)
{
	const struct cumoor_tensor *tensor = part->tensor;
	uint64_t shape[] = { 1, tensor->shape[part->dim], 1 }, step;
	struct cumoor_tensor folded = { .shape = shape,
					.dims = ARRAY_SIZE(shape),
					.bits = tensor->bits };
	size_t dim = part->dim;

	for (size_t i = 0; i < tensor->dims; i++)
		shape[i < dim ? 0 : 2] *= i == dim ? 1 : tensor->shape[i];
	step = shape[2] * tensor->bits;
	if (part->start * step % 8 || part->count * step % 8 || shape[1] * step % 8)
		return fail(-EINVAL,
			    "%s: this slice of tensor \"%s\" would split a byte of its "
			    "%u-bit elements",
			    tensor->file, tensor->name, tensor->bits);
	if (tensor->dims > BOX_DIMS) {
		box_whole(box, &folded);
		dim = 1;
	}
	box->start[dim] = part->start;
	box->count[dim] = part->count;
	box_pack(box);
	return 0;
}

/* Set part->bytes, and unless that is 0, @box. */
static int part_locate(struct cumoor_part *part, struct box *box)
{
	const struct cumoor_tensor *tensor = part->tensor;
	int err;

	if (!tensor)
		return fail(-EINVAL, "a part has no tensor");
	part->bytes = 0;
	err = part->sliced ? slice_check(part) : 0;
	if (err || !tensor->bytes || (part->sliced && !part->count))
		return err;
	box_whole(box, tensor);
	if (part->sliced && part->count < tensor->shape[part->dim])
		err = slice_locate(part, box);
	part->bytes = err ? 0 : box_elements(box) * box->bits / 8;
	return err;
}

int cumoor_part_shard(struct cumoor_part *part, unsigned int dim, unsigned int rank,
		      unsigned int ranks)
{
	uint64_t share, extra;
	struct box box;
	int err = part && part->tensor ? dim_check(part->tensor, dim) : fail_null();

	if (err)
		return err;
	if (rank >= ranks)
		return fail(-EINVAL, "there is no rank %u among %u", rank, ranks);
	share = part->tensor->shape[dim] / ranks;
	extra = part->tensor->shape[dim] % ranks;
	part->sliced = true;
	part->dim = dim;
	part->start = rank * share + min_u64(rank, extra);
	part->count = share + (rank < extra);
	return part_locate(part, &box);
}

static int part_add(struct load *load, struct cumoor_part *part, size_t number)
{
	enum cumoor_memory kind = CUMOOR_MEMORY_DEVICE;
	struct box box;
	int err = part_locate(part, &box);

	if (!err && part->ptr && part->bytes)
		err = range_classify(load->dev, part->ptr, part->bytes, &kind);
	if (err)
		return err;
	if (kind != CUMOOR_MEMORY_DEVICE)
		return fail(-EINVAL, "the destination %p is not device memory", part->ptr);
	load->targets[number] = (struct load_target){ part->ptr, part->bytes, part->tensor, false };
	return part->bytes ? reading_add(&load->reading, part->tensor, &box, false, number) : 0;
}

/* Refuse at once what can never fit, instead of after reading most of it. */
static int check_fit(const struct load *load, size_t count)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	int err = cumoor_stats_get(load->dev, &stats);
	uint64_t room = min_u64(stats.limit_bytes, load->dev->info.memory_bytes), needed = 0;

	for (size_t i = 0; i < count; i++)
		needed += load->targets[i].ptr ? 0 : round_up(load->targets[i].bytes, BLOCK_ALIGN);
	if (err || needed <= room + settings.overflow)
		return err;
	return fail(-ENOMEM,
		    "%s: the model is too large for device %d: it needs %s, and the limit is "
		    "%s. CUMOOR_OVERFLOW=%zuG lets it use host memory.",
		    load->reading.extents->stored->file, load->dev->index, SIZE(needed), SIZE(room),
		    (size_t)((needed - room) / GIB + 1));
}

int cumoor_load(struct cumoor_device *dev, struct cumoor_part *parts, size_t count,
		cumoor_progress_fn progress, void *data, cumoor_stream s)
{
	struct load load = { .dev = dev, .stream = s, .progress = progress, .data = data };
	int err = parts || !count ? device_check(dev) : fail_null();

	if (!err)
		err = device_refuse_capture(dev, s, "loading a model");
	if (err)
		return err;
	load.targets = calloc(count + 1, sizeof(*load.targets));
	if (!load.targets)
		return fail_no_memory();
	for (size_t i = 0; i < count && !err; i++)
		err = part_add(&load, &parts[i], i);
	if (!err && load.reading.count)
		err = check_fit(&load, count) ?: load_run(&load);
	for (size_t i = 0; i < count && !err; i++)
		parts[i].ptr = load.targets[i].ptr;
	if (!err && progress)
		progress(load.reading.wanted, load.reading.wanted, data);
	reading_free(&load.reading);
	free(load.targets);
	return err;
}
