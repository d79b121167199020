// SPDX-License-Identifier: MIT
/*
 * Loading tensors. They are one transfer, which the workers start on while this thread is still
 * allocating: mapping a model's pages takes a tenth as long as filling them.
 */

#include "platform/pause.h"
#include "pool/alloc.h"
#include "safetensors/file.h"
#include "stage/stager.h"
#include "sys/settings.h"
#include "sys/size.h"

#define PROGRESS_NS (50 * NS_PER_MS)

/* How much is allocated before the workers are told. */
#define STEP_BYTES (8 * MIB)
#define STEP_SEGMENTS 4096

struct load_item {
	struct cumoor_part *part;
	struct segment segment;
	bool allocated;
};

struct load {
	struct cumoor_device *dev;
	cumoor_stream stream;
	struct load_item *items; /* the parts that are not empty, in the order of their files */
	size_t count;
	uint64_t total, new_bytes;
	struct transfer *transfer;
	cumoor_progress_fn progress;
	void *data;
	uint64_t reported_ns;
};

static int dim_check(const struct cumoor_tensor *tensor, unsigned int dim)
{
	if (dim < tensor->dims)
		return 0;
	return fail(-EINVAL,
		    "%s: tensor \"%s\" has %zu dimensions, so it cannot be sliced along %u",
		    tensor->file, tensor->name, tensor->dims, dim);
}

/* The tensor is not empty, so no product of its dimensions overflows. */
static int slice_locate(const struct cumoor_part *part, struct segment *segment)
{
	const struct cumoor_tensor *tensor = part->tensor;
	uint64_t length = tensor->shape[part->dim], step = tensor->bits, rows = 1;

	for (size_t i = 0; i < part->dim; i++)
		rows *= tensor->shape[i];
	for (size_t i = part->dim + 1; i < tensor->dims; i++)
		step *= tensor->shape[i];
	if (part->start * step % 8 || part->count * step % 8 || length * step % 8)
		return fail(-EINVAL,
			    "%s: this slice of tensor \"%s\" would split a byte of its "
			    "%u-bit elements",
			    tensor->file, tensor->name, tensor->bits);
	segment->offset += part->start * step / 8;
	segment->size = part->count * step / 8;
	segment->stride = length * step / 8;
	segment->rows = rows;
	return 0;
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

/* Set all of @segment but its address and file, and set part->bytes. */
static int part_locate(struct cumoor_part *part, struct segment *segment)
{
	const struct cumoor_tensor *tensor = part->tensor;
	int err;

	if (!tensor)
		return fail(-EINVAL, "a part has no tensor");
	*segment = (struct segment){ .offset = tensor->offset, .size = tensor->bytes, .rows = 1 };
	err = part->sliced ? slice_check(part) : 0;
	if (!err && part->sliced && !part->count)
		segment->size = 0;
	else if (!err && part->sliced && tensor->bytes && part->count < tensor->shape[part->dim])
		err = slice_locate(part, segment);
	part->bytes = err ? 0 : segment->size * segment->rows;
	return err;
}

int cumoor_part_shard(struct cumoor_part *part, unsigned int dim, unsigned int rank,
		      unsigned int ranks)
{
	struct segment segment;
	uint64_t share, extra;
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
	return part_locate(part, &segment);
}

static int by_file_and_offset(const void *left, const void *right)
{
	const struct load_item *a = left, *b = right;

	if (a->part->tensor->fd != b->part->tensor->fd)
		return compare_u64(a->part->tensor->fd, b->part->tensor->fd);
	return compare_u64(a->segment.offset, b->segment.offset);
}

static int items_make(struct load *load, struct cumoor_part *parts, size_t count)
{
	load->items = calloc(count + 1, sizeof(*load->items));
	if (!load->items)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++) {
		struct load_item *item = &load->items[load->count];
		enum cumoor_memory kind = CUMOOR_MEMORY_DEVICE;
		int err = part_locate(&parts[i], &item->segment);

		if (!err && parts[i].ptr && parts[i].bytes)
			err = range_classify(load->dev, parts[i].ptr, parts[i].bytes, &kind);
		if (err)
			return err;
		if (kind != CUMOOR_MEMORY_DEVICE)
			return fail(-EINVAL, "the destination %p is not device memory",
				    parts[i].ptr);
		item->part = &parts[i];
		load->count += parts[i].bytes > 0;
		load->total += parts[i].bytes;
		load->new_bytes += parts[i].ptr ? 0 : round_up(parts[i].bytes, BLOCK_ALIGN);
	}
	qsort(load->items, load->count, sizeof(*load->items), by_file_and_offset);
	return 0;
}

/* Refuse at once what can never fit, instead of after reading most of it. */
static int check_fit(const struct load *load)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	int err = cumoor_stats_get(load->dev, &stats);
	uint64_t room = min_u64(stats.limit_bytes, load->dev->info.memory_bytes);

	if (err || load->new_bytes <= room + settings.overflow)
		return err;
	return fail(-ENOMEM,
		    "%s: the model is too large for device %d: it needs %s, and the limit is "
		    "%s. CUMOOR_OVERFLOW=%zuG lets it use host memory.",
		    load->items->part->tensor->file, load->dev->index, SIZE(load->new_bytes),
		    SIZE(room), (size_t)((load->new_bytes - room) / GIB + 1));
}

static int check_versions(const struct load *load)
{
	int err = 0;

	for (size_t i = 0; i < load->count && !err; i++) {
		const struct cumoor_tensor *tensor = load->items[i].part->tensor;

		if (!i || tensor->fd != load->items[i - 1].part->tensor->fd)
			err = model_file_check_version(tensor->fd, tensor->file);
	}
	return err;
}

static int load_start(struct load *load)
{
	int err = transfer_new(load->dev, FROM_FILE, load->count, load->total, &load->transfer);

	for (size_t i = 0; i < load->count && !err; i++) {
		const struct cumoor_tensor *tensor = load->items[i].part->tensor;

		err = transfer_add(load->transfer, load->items[i].segment, tensor->fd,
				   tensor->file);
	}
	/* The check that counts comes after the reads. This one spares the caller's memory. */
	if (!err)
		err = check_versions(load);
	return err ? err : stager_submit(NULL, load->transfer);
}

static int report(struct load *load)
{
	if (!load->progress || now_ns() - load->reported_ns < PROGRESS_NS)
		return 0;
	load->reported_ns = now_ns();
	if (load->progress(load->transfer->request.moved, load->total, load->data))
		return 0;
	return fail(-ECANCELED, "the load was cancelled");
}

static int item_place(struct load *load, size_t index)
{
	struct load_item *item = &load->items[index];
	struct cumoor_part *part = item->part;

	if (!part->ptr) {
		int err = cumoor_alloc(load->dev, part->bytes, load->stream, &part->ptr);

		if (err)
			return fail_within(err, "%s: tensor \"%.200s\"", part->tensor->file,
					   part->tensor->name);
		item->allocated = true;
	}
	load->transfer->segments[index].ptr = part->ptr;
	return 0;
}

static int place_all(struct load *load)
{
	size_t allowed = 0, bytes = 0;
	int err = 0;

	for (size_t i = 0; i < load->count && !err && !load->transfer->request.done; i++) {
		err = item_place(load, i);
		bytes += load->items[i].part->bytes;
		if (err ||
		    (bytes < STEP_BYTES && i - allowed < STEP_SEGMENTS && i + 1 < load->count))
			continue;
		/* New blocks are ready in the stream's order, which the workers are not in. */
		err = device_call(load->dev, stream_sync, load->stream);
		if (err)
			break;
		allowed = i + 1;
		bytes = 0;
		dispatcher_allow(load->transfer, allowed);
		err = report(load);
	}
	return err;
}

static int load_run(struct load *load)
{
	int err = check_fit(load);

	PAUSE_SCOPE(); /* its transfer waits for its allocations */
	if (!err)
		err = load_start(load);
	if (!err)
		err = place_all(load);
	while (!err && !dispatcher_wait(load->transfer, PROGRESS_NS))
		err = report(load);
	if (!err)
		err = check_versions(load);
	return transfer_end(load->transfer, err, load->stream);
}

/* A transfer that failed or was cancelled has no copy still running. */
static void free_new_blocks(const struct load *load)
{
	for (size_t i = 0; i < load->count; i++) {
		if (!load->items[i].allocated)
			continue;
		free_untouched(load->dev, load->items[i].part->ptr);
		load->items[i].part->ptr = NULL;
	}
}

int cumoor_load(struct cumoor_device *dev, struct cumoor_part *parts, size_t count,
		cumoor_progress_fn progress, void *data, cumoor_stream s)
{
	struct load load = { .dev = dev, .stream = s, .progress = progress, .data = data };
	int err = parts || !count ? device_check(dev) : fail_null();

	if (!err)
		err = device_refuse_capture(dev, s, "loading a model");
	if (!err)
		err = items_make(&load, parts, count);
	if (!err && load.count)
		err = load_run(&load);
	if (err)
		free_new_blocks(&load);
	else if (progress)
		progress(load.total, load.total, data);
	free(load.items);
	return err;
}
