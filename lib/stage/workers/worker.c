// SPDX-License-Identifier: MIT
#include "stage/workers/worker.h"

#include "platform/pause.h"
#include "stage/cache/page_cache.h"
#include "stage/workers/mapped.h"

struct slot {
	enum {
		SLOT_IDLE,     /* free once its fence has passed */
		SLOT_FETCHING, /* its ranges are on their way into the page cache */
		SLOT_IN_FILE,  /* being read or written */
		SLOT_DRAINING, /* the device is filling it */
	} state;
	struct fence fence;
	struct batch batch;
	struct io_call calls[RING_BATCH];
	struct io_range spans[RING_BATCH]; /* that are being fetched */
	size_t ios_left;		   /* or spans */
	int err;
	struct error_text message;
};

struct worker {
	struct dispatcher *dispatcher;
	unsigned int number;
	pthread_t thread;
	_Atomic cumoor_stream stream;
	struct ring ring;
	unsigned int slot_count, next, busy;
	struct slot slots[MAX_SLOTS];
};

static void slot_finish(struct worker *worker, struct slot *slot, struct fence fence, int err)
{
	slot->state = SLOT_IDLE;
	worker->busy--;
	dispatcher_finish(worker->dispatcher, worker->number, &slot->batch, fence, err);
}

/* If this fails, nothing that it queued is still running. */
static int slot_send(struct worker *worker, struct slot *slot)
{
	struct cumoor_device *dev = worker->dispatcher->dev;
	int err;

	if (slot->batch.on_host) {
		batch_copy(&slot->batch);
		slot->fence = (struct fence){ 0 };
		return 0;
	}
	err = device_private_stream(dev, true, &worker->stream);
	if (err)
		return err;
	err = batch_send(&slot->batch, worker->stream);
	if (!err)
		err = fence_record(dev, worker->stream, &slot->fence);
	if (err)
		device_undo(dev, stream_sync, worker->stream);
	return err;
}

static void slot_deliver(struct worker *worker, struct slot *slot, int err)
{
	if (!err)
		err = batch_tally(&slot->batch);
	if (!err)
		err = slot_send(worker, slot);
	slot_finish(worker, slot, err ? (struct fence){ 0 } : slot->fence, err);
}

static void slot_note(struct slot *slot, int err)
{
	slot->err = err;
	if (err)
		error_save(&slot->message);
}

/* Whatever the ring left undone, for whatever reason, is done here. That also finds the error. */
static void io_finish(struct worker *worker, struct io_range *io, bool cold)
{
	struct slot *slot = io->owner;

	if (!slot->err)
		slot_note(slot, io_file_move(slot->batch.file, io, cold));
	if (--slot->ios_left)
		return;
	if (slot->err)
		error_restore(&slot->message);
	if (slot->batch.file->writing)
		slot_finish(worker, slot, (struct fence){ 0 }, slot->err);
	else
		slot_deliver(worker, slot, slot->err);
}

/* Put the ranges whose next call is for the ring first, and return how many there are. */
static size_t prepare_calls(struct slot *slot)
{
	struct batch *batch = &slot->batch;
	size_t direct = 0;

	for (size_t i = 0; i < batch->io_count && !slot->err; i++) {
		struct io_range io = batch->ios[i];

		if (batch->file->writing)
			slot_note(slot, io_file_write_edge(batch->file, &io));
		slot->calls[direct] = io_file_call(batch->file, &io, true);
		if (slot->err || (batch->file->writing && !slot->calls[direct].direct)) {
			batch->ios[i] = io;
		} else {
			batch->ios[i] = batch->ios[direct];
			batch->ios[direct++] = io;
		}
	}
	return direct;
}

/* The kernel copies cached data on the thread that asks, so a ring would add nothing to that. */
static void slot_move(struct worker *worker, struct slot *slot, bool cold)
{
	struct batch *batch = &slot->batch;
	size_t count = batch->io_count, submitted = 0;

	if (!cold && mapped_fill(batch)) {
		slot_deliver(worker, slot, 0);
		return;
	}
	slot->state = SLOT_IN_FILE;
	slot->ios_left = count;
	slot->err = 0;
	for (size_t i = 0; i < count; i++)
		batch->ios[i].owner = slot;
	if (cold)
		submitted =
			ring_submit(&worker->ring, batch->ios, slot->calls, prepare_calls(slot));
	for (size_t i = submitted; i < count; i++)
		io_finish(worker, &batch->ios[i], cold);
}

static void span_finish(struct worker *worker, const struct io_range *span)
{
	struct slot *slot = span->owner;

	page_cache_unmap(span);
	if (!--slot->ios_left)
		slot_move(worker, slot, false);
}

/* The ring does the waiting, so the worker can fetch for all of its slots at once. */
static void slot_fetch(struct worker *worker, struct slot *slot)
{
	struct batch *batch = &slot->batch;
	size_t count =
		page_cache_fetch(batch->file->cache, batch->ios, batch->io_count, slot->spans);

	slot->state = SLOT_FETCHING;
	slot->ios_left = count;
	for (size_t i = 0; i < count; i++)
		slot->spans[i].owner = slot;
	for (size_t i = ring_populate(&worker->ring, slot->spans, count); i < count; i++) {
		page_cache_wait(&slot->spans[i]);
		span_finish(worker, &slot->spans[i]);
	}
}

static void slot_read_or_write(struct worker *worker, struct slot *slot)
{
	enum io_route route =
		io_file_route(slot->batch.file, slot->batch.ios, slot->batch.io_count);

	if (route == ROUTE_FETCH)
		slot_fetch(worker, slot);
	else
		slot_move(worker, slot, route == ROUTE_DISK);
}

static void reap(struct worker *worker, bool wait)
{
	struct io_range *io;
	int result;

	while ((io = ring_reap(&worker->ring, wait, &result))) {
		const struct slot *slot = io->owner;

		wait = false;
		if (slot->state == SLOT_FETCHING) {
			span_finish(worker, io);
			continue;
		}
		if (result > 0)
			io_advance(io, &slot->calls[io - slot->batch.ios], result);
		io_finish(worker, io, true);
	}
}

static void slot_drain(struct worker *worker, struct slot *slot)
{
	int err = fence_wait(slot->fence);

	if (!err)
		err = batch_tally(&slot->batch);
	if (!err && slot->batch.transfer->direction == TO_FILE) {
		slot_read_or_write(worker, slot);
		return;
	}
	if (!err)
		batch_copy_pageable(&slot->batch);
	slot_finish(worker, slot, (struct fence){ 0 }, err);
}

static void slot_start(struct worker *worker, struct slot *slot)
{
	struct batch *batch = &slot->batch;
	int err;

	worker->busy++;
	if (!batch->memory)
		slots_pin_rest(&worker->dispatcher->slots, worker->dispatcher->dev);
	if (!batch->bytes) {
		slot_finish(worker, slot, (struct fence){ 0 }, 0);
	} else if (batch->transfer->direction == FROM_FILE) {
		slot_read_or_write(worker, slot);
	} else if (batch->transfer->direction == HOST_TO_DEVICE) {
		batch_copy_pageable(batch);
		slot_deliver(worker, slot, 0);
	} else {
		slot->state = SLOT_DRAINING;
		err = slot_send(worker, slot);
		if (err)
			slot_finish(worker, slot, (struct fence){ 0 }, err);
	}
}

/* The slot in @state that was used longest ago. */
static struct slot *slot_find(struct worker *worker, unsigned int state)
{
	for (unsigned int i = 0; i < worker->slot_count; i++) {
		struct slot *slot = &worker->slots[(worker->next + i) % worker->slot_count];

		if (slot->state == state)
			return slot;
	}
	return NULL;
}

static bool take_batch(struct worker *worker)
{
	struct slot *slot = slot_find(worker, SLOT_IDLE);
	unsigned int index;

	if (!slot)
		return false;
	index = slot - worker->slots;
	if (fence_wait(slot->fence))
		device_undo(worker->dispatcher->dev, stream_sync, worker->stream);
	if (!dispatcher_claim(worker->dispatcher, worker->number, index, &slot->batch,
			      !worker->busy))
		return false;
	worker->next = index + 1;
	slot_start(worker, slot);
	return true;
}

static void *worker_run(void *data)
{
	struct worker *worker = data;

	pause_exempt_begin(); /* each transfer has a hold */
	for (;;) {
		struct slot *draining = slot_find(worker, SLOT_DRAINING);

		/* Finish before taking more, or uploads could keep a download waiting for good. */
		if (draining && fence_poll(draining->fence) != -EAGAIN) {
			slot_drain(worker, draining);
			continue;
		}
		reap(worker, false);
		if (take_batch(worker))
			continue;
		if (!worker->busy)
			break;
		if (draining)
			slot_drain(worker, draining);
		else
			reap(worker, true);
	}
	ring_close(&worker->ring);
	return NULL;
}

int worker_start(struct dispatcher *dispatcher, unsigned int number, const cpu_set_t *cpus,
		 struct worker **out)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	int err;

	if (!worker)
		return fail_no_memory();
	worker->dispatcher = dispatcher;
	worker->number = number;
	worker->slot_count = dispatcher->slots.each;
	err = thread_start(&worker->thread, "cumoor-stage", cpus, worker_run, worker);
	if (err)
		free(worker);
	else
		*out = worker;
	return err;
}

void worker_join(struct worker *worker)
{
	pthread_join(worker->thread, NULL);
	free(worker);
}
