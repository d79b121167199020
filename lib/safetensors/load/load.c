// SPDX-License-Identifier: MIT
/*
 * A load is one transfer, which the workers start on while this thread is still allocating: mapping
 * a model's pages takes a tenth as long as filling them.
 */
#include "safetensors/load/load.h"

#include "platform/pause.h"
#include "pool/alloc.h"
#include "safetensors/load/plain.h"
#include "stage/stager.h"
#include "sys/process.h"
#include "sys/settings.h"

#define PROGRESS_NS (50 * NS_PER_MS)

/* How much is allocated before the workers are told. */
#define STEP_BYTES (8 * MIB)
#define STEP_SEGMENTS 4096

char *load_address(const struct load *load, const struct extent *extent,
		   const struct segment *segment)
{
	if (segment->tally_only)
		return NULL;
	return (char *)load->targets[extent->owner].ptr + (uintptr_t)segment->ptr;
}

/* Without @addressed, the segments have no address until extent_place(). */
static int transfer_make(struct load *load, bool addressed)
{
	const struct reading *reading = &load->reading;
	int err = transfer_new(load->dev, FROM_FILE, reading->segments.count, reading->total,
			       &load->transfer);

	for (size_t i = 0; i < reading->count && !err; i++) {
		const struct extent *extent = &reading->extents[i];

		for (size_t j = 0; j < extent->count && !err; j++) {
			struct segment segment = reading->segments.items[extent->first + j];

			segment.ptr = addressed ? load_address(load, extent, &segment) : NULL;
			err = transfer_add(load->transfer, segment, extent->stored->fd,
					   extent->stored->file);
		}
	}
	/* The check that counts comes after the reads. This one spares the caller's memory. */
	return err ? err : reading_check_versions(reading);
}

int load_report(struct load *load, uint64_t done)
{
	if (!load->progress || now_ns() - load->reported_ns < PROGRESS_NS)
		return 0;
	load->reported_ns = now_ns();
	if (load->progress(done, load->reading.wanted, load->data))
		return 0;
	return fail(-ECANCELED, "the load was cancelled");
}

/* Give addresses to its @segments in the transfer, and add their size to @bytes. */
static int extent_place(struct load *load, const struct extent *extent, struct segment *segments,
			size_t *bytes)
{
	const struct segment *offsets = &load->reading.segments.items[extent->first];
	struct load_target *target = &load->targets[extent->owner];

	if (!target->ptr) {
		int err = cumoor_alloc(load->dev, target->bytes, load->stream, &target->ptr);

		if (err)
			return fail_within(err, "%s: tensor \"%.200s\"", target->tensor->file,
					   target->tensor->name);
		target->allocated = true;
	}
	for (size_t i = 0; i < extent->count; i++) {
		/* A worker may already have one that goes nowhere. */
		if (!offsets[i].tally_only)
			segments[i].ptr = load_address(load, extent, &offsets[i]);
		*bytes += offsets[i].size * offsets[i].rows;
	}
	return 0;
}

static int place_all(struct load *load)
{
	const struct reading *reading = &load->reading;
	size_t allowed = 0, placed = 0, bytes = 0;
	int err = 0;

	for (size_t i = 0; i < reading->count && !err && !load->transfer->request.done; i++) {
		err = extent_place(load, &reading->extents[i], &load->transfer->segments[placed],
				   &bytes);
		placed += reading->extents[i].count;
		if (err || (bytes < STEP_BYTES && placed - allowed <= STEP_SEGMENTS &&
			    i + 1 < reading->count))
			continue;
		/* New blocks are ready in the stream's order, which the workers are not in. */
		err = device_call(load->dev, stream_sync, load->stream);
		if (err)
			break;
		allowed = placed;
		bytes = 0;
		dispatcher_allow(load->transfer, allowed);
		err = load_report(load, load->transfer->request.moved);
	}
	return err;
}

/* A rewrite is the better reason for a checksum that does not match. */
static int load_end(struct load *load, int err)
{
	while (!err && !dispatcher_wait(load->transfer, PROGRESS_NS))
		err = load_report(load, load->transfer->request.moved);
	if (!err)
		err = reading_check_versions(&load->reading);
	if (!err && !load->transfer->request.result)
		err = reading_verify(&load->reading);
	return transfer_end(load->transfer, err, load->stream);
}

/* A transfer that failed or was cancelled has no copy still running. */
static void free_new_blocks(const struct load *load)
{
	for (size_t i = 0; i < load->reading.count; i++) {
		struct load_target *target = &load->targets[load->reading.extents[i].owner];

		if (!target->allocated)
			continue;
		free_untouched(load->dev, target->ptr);
		*target = (struct load_target){ 0 };
	}
}

static int run_with_device(struct load *load)
{
	int err;

	PAUSE_SCOPE(); /* its transfer waits for its allocations */
	err = transfer_make(load, false);
	if (!err)
		err = stager_submit(NULL, load->transfer);
	if (!err)
		err = place_all(load);
	return load_end(load, err);
}

/* Its workers end with it, so the process may still fork. */
static int run_without_device(struct load *load)
{
	struct stager *stager = NULL;
	int err = settings_load() ?: transfer_make(load, true);

	if (!err && !transfer_is_small(load->transfer))
		err = stager_hold(NULL, &stager);
	if (!err)
		err = transfer_start(load->transfer, stager, NULL);
	err = load_end(load, err);
	if (stager)
		stager_drop(stager);
	return err;
}

/* For a forked child, such as a DataLoader's worker, and for a process that is exiting. */
static int run_without_workers(struct load *load)
{
	const struct reading *reading = &load->reading;
	int err = reading_check_versions(reading) ?: load_plainly(load);

	return err ? err : reading_check_versions(reading) ?: reading_verify(reading);
}

int load_run(struct load *load)
{
	int err;

	reading_sort(&load->reading);
	if (!load->reading.segments.count)
		return 0;
	if (!load->dev)
		return process_check() ? run_without_workers(load) : run_without_device(load);
	err = run_with_device(load);
	if (err)
		free_new_blocks(load);
	return err;
}

int load_to_host(const struct cumoor_tensor *tensor, void *dst)
{
	struct load load = { .targets = &(struct load_target){ .ptr = dst } };
	struct box box;
	int err;

	box_whole(&box, tensor);
	err = reading_add(&load.reading, tensor, &box, true, 0) ?: load_run(&load);
	reading_free(&load.reading);
	return err;
}

int cumoor_tensor_verify(const struct cumoor_tensor *tensor)
{
	struct load load = { 0 };
	int err = tensor ? reading_add_check(&load.reading, tensor) : fail_null();

	if (!err)
		err = load_run(&load);
	reading_free(&load.reading);
	return err;
}
