// SPDX-License-Identifier: MIT
#include "stage/workers/dispatcher.h"

#include "ledger/record.h"
#include "platform/pause.h"

#define FIRST_POLL_PAUSE_NS (20 * NS_PER_US)
#define LONGEST_POLL_PAUSE_NS (500 * NS_PER_US)
#define POLL_REST 10 /* times as long as a poll of the waiting transfers took */

/* By then staging has gained more time than pinning the other workers' slots will take. */
#define WORTH_ALL_WORKERS (256 * MIB)

/* A stream may have thousands of transfers ready, and they are searched for every batch. */
#define OLDER_SEARCHED 8

/* Small transfers get small batches, so that every worker helps. */
static size_t batch_room(const struct dispatcher *dispatcher, const struct transfer *transfer)
{
	size_t share = round_up(transfer->total / (2UL * dispatcher->slots.workers), DIRECT_ALIGN);

	return min_u64(max_u64(share, INLINE_BYTES), dispatcher->slots.size);
}

unsigned int workers_for(const struct dispatcher *dispatcher, const struct transfer *transfer)
{
	return min_u64(transfer->total / batch_room(dispatcher, transfer) +
			       transfer->count / RING_BATCH + 1,
		       dispatcher->slots.workers);
}

/* The lowest numbers first: they have slots however short pinned memory is. */
static void wake(struct dispatcher *dispatcher, unsigned int count)
{
	assert_held(&dispatcher->lock);
	for (; count && dispatcher->asleep; count--) {
		pthread_cond_signal(&dispatcher->wake[__builtin_ctzll(dispatcher->asleep)]);
		dispatcher->asleep &= dispatcher->asleep - 1;
	}
}

/* With an @err, a worker will claim an empty batch of it, and finish it as any other. */
static void make_ready(struct dispatcher *dispatcher, struct transfer *transfer, int err)
{
	assert_held(&dispatcher->lock);
	if (!transfer->queued)
		return;
	request_fail(&transfer->request, err);
	list_remove(&transfer->link);
	list_append(&dispatcher->ready, &transfer->link);
	transfer->ready_ns = transfer->ready_ns ? transfer->ready_ns : now_ns();
	wake(dispatcher, workers_for(dispatcher, transfer));
}

void dispatcher_init(struct dispatcher *dispatcher, struct cumoor_device *dev)
{
	dispatcher->dev = dev;
	for (size_t i = 0; i < MAX_WORKERS; i++)
		pthread_cond_init(&dispatcher->wake[i], NULL);
	list_init(&dispatcher->waiting);
	list_init(&dispatcher->ready);
}

void dispatcher_stop(struct dispatcher *dispatcher)
{
	struct transfer *transfer, *next;
	int err = fail(-ESHUTDOWN, "the process is exiting");

	mutex_lock(&dispatcher->lock);
	dispatcher->stopping = true;
	list_for_each_safe(transfer, next, &dispatcher->waiting, link)
		make_ready(dispatcher, transfer, err);
	list_for_each(transfer, &dispatcher->ready, link)
		request_fail(&transfer->request, err);
	wake(dispatcher, MAX_WORKERS);
	mutex_unlock(&dispatcher->lock);
}

void dispatcher_add(struct dispatcher *dispatcher, struct transfer *transfer)
{
	assert_held(&dispatcher->lock);
	transfer->dispatcher = dispatcher;
	transfer->number = dispatcher->added++;
	dispatcher->asked += transfer->total;
	transfer->queued = true;
	list_append(&dispatcher->waiting, &transfer->link);
	if (fence_passed(transfer->start)) {
		make_ready(dispatcher, transfer, 0);
	} else {
		dispatcher->poll_pause_ns = FIRST_POLL_PAUSE_NS;
		wake(dispatcher, 1);
	}
}

void dispatcher_allow(struct transfer *transfer, size_t count)
{
	struct dispatcher *dispatcher = transfer->dispatcher;

	mutex_lock(&dispatcher->lock);
	transfer->allowed = count;
	if (transfer->queued)
		wake(dispatcher, workers_for(dispatcher, transfer));
	mutex_unlock(&dispatcher->lock);
}

void dispatcher_cancel(struct transfer *transfer)
{
	struct dispatcher *dispatcher = transfer->dispatcher;
	struct error_text before;

	if (!dispatcher)
		return;
	error_save(&before);
	mutex_lock(&dispatcher->lock);
	make_ready(dispatcher, transfer, fail(-ECANCELED, "the request was cancelled"));
	mutex_unlock(&dispatcher->lock);
	error_restore(&before);
}

bool dispatcher_wait(struct transfer *transfer, uint64_t ns)
{
	struct dispatcher *dispatcher = transfer->dispatcher;
	bool done;

	if (!dispatcher)
		return true;
	/* The lock is taken even if it is done: the worker may still be signalling. */
	mutex_lock(&dispatcher->lock);
	if (!transfer->request.done && ns != UINT64_MAX)
		mutex_wait_ns(&dispatcher->lock, &transfer->finished, ns);
	while (!transfer->request.done && ns == UINT64_MAX)
		mutex_wait(&dispatcher->lock, &transfer->finished);
	done = transfer->request.done;
	mutex_unlock(&dispatcher->lock);
	return done;
}

/* A stream's transfers are in order, so the driver is asked only up to the first that must wait. */
static void poll_waiting(struct dispatcher *dispatcher)
{
	uint64_t start = list_empty(&dispatcher->waiting) ? 0 : now_ns();
	struct transfer *transfer, *next;
	struct fence_set stalled = { 0 };

	assert_held(&dispatcher->lock);
	if (start <= dispatcher->poll_due_ns)
		return;
	list_for_each_safe(transfer, next, &dispatcher->waiting, link) {
		int err = fence_set_find(&stalled, transfer->start.timeline)
				  ? -EAGAIN
				  : fence_poll(transfer->start);

		if (err == -EAGAIN)
			fence_set_add(&stalled, transfer->start);
		else
			make_ready(dispatcher, transfer, err);
	}
	fence_set_free(&stalled);
	dispatcher->poll_due_ns =
		start + max_u64(FIRST_POLL_PAUSE_NS, POLL_REST * (now_ns() - start));
}

static bool is_all_claimed(const struct transfer *transfer)
{
	return transfer->request.result || transfer->cursor.segment == transfer->count;
}

/* An empty batch keeps @transfer, and so the slots, alive while the rest of them are pinned. */
static bool claim_pinning(struct dispatcher *dispatcher, unsigned int worker,
			  struct transfer *transfer, struct batch *batch)
{
	assert_held(&dispatcher->lock);
	if (!dispatcher->slots.rest_is_due || dispatcher->asked < WORTH_ALL_WORKERS ||
	    worker >= workers_for(dispatcher, transfer))
		return false;
	dispatcher->slots.rest_is_due = false;
	batch->transfer = transfer;
	batch->memory = NULL;
	batch->bytes = batch->unwanted = 0;
	transfer->batches++;
	return true;
}

static bool can_give_batch(const struct transfer *transfer)
{
	return transfer->request.result || transfer->cursor.segment != transfer->allowed;
}

/*
 * A request gives its turn to an older one of its stream. They then end one by one, and the caller
 * can queue another before the workers run dry.
 */
static struct transfer *oldest_of_stream(struct dispatcher *dispatcher, struct transfer *turn)
{
	struct transfer *oldest = turn, *other;
	unsigned int searched = 0;

	assert_held(&dispatcher->lock);
	list_for_each(other, &dispatcher->ready, link) {
		if (!turn->async || turn->request.result || searched++ == OLDER_SEARCHED)
			break;
		if (other->async && other->stream == turn->stream &&
		    other->number < oldest->number && can_give_batch(other))
			oldest = other;
	}
	return oldest;
}

static bool try_claim(struct dispatcher *dispatcher, unsigned int worker, unsigned int index,
		      struct batch *batch)
{
	struct transfer *turn;

	assert_held(&dispatcher->lock);
	poll_waiting(dispatcher);
	list_for_each(turn, &dispatcher->ready, link) {
		struct transfer *transfer;
		size_t room;

		if (worker >= dispatcher->slots.equipped) {
			if (claim_pinning(dispatcher, worker, turn, batch))
				return true;
			continue;
		}
		if (!can_give_batch(turn))
			continue;
		transfer = oldest_of_stream(dispatcher, turn);
		room = slots_assign(&dispatcher->slots, worker, index, batch);
		batch_take(batch, transfer, min_u64(room, batch_room(dispatcher, transfer)));
		transfer->batches++;
		list_remove(&turn->link);
		list_append(&dispatcher->ready, &turn->link);
		transfer->queued = !is_all_claimed(transfer);
		if (!transfer->queued)
			list_remove(&transfer->link);
		return true;
	}
	return false;
}

/* The first worker polls the waiting transfers while nobody else is looking for work. */
static void worker_sleep(struct dispatcher *dispatcher, unsigned int worker)
{
	assert_held(&dispatcher->lock);
	dispatcher->asleep |= 1ULL << worker;
	if (worker || list_empty(&dispatcher->waiting)) {
		mutex_wait(&dispatcher->lock, &dispatcher->wake[worker]);
	} else {
		mutex_wait_ns(&dispatcher->lock, &dispatcher->wake[worker],
			      dispatcher->poll_pause_ns);
		dispatcher->poll_pause_ns =
			min_u64(2 * dispatcher->poll_pause_ns, LONGEST_POLL_PAUSE_NS);
	}
	dispatcher->asleep &= ~(1ULL << worker);
}

bool dispatcher_claim(struct dispatcher *dispatcher, unsigned int worker, unsigned int index,
		      struct batch *batch, bool sleep)
{
	bool claimed;

	mutex_lock(&dispatcher->lock);
	for (;;) {
		claimed = try_claim(dispatcher, worker, index, batch);
		if (claimed || !sleep || dispatcher->stopping)
			break;
		worker_sleep(dispatcher, worker);
	}
	mutex_unlock(&dispatcher->lock);
	return claimed;
}

struct cumoor_device *transfer_device(const struct transfer *transfer)
{
	for (size_t i = 0; i < transfer->count; i++)
		if (!transfer->segments[i].host)
			return transfer->dev;
	return NULL;
}

static enum cumoor_direction direction_of(const struct transfer *transfer)
{
	static const enum cumoor_direction ways[] = {
		[FROM_FILE] = CUMOOR_FILE_TO_DEVICE,
		[TO_FILE] = CUMOOR_DEVICE_TO_FILE,
		[HOST_TO_DEVICE] = CUMOOR_HOST_TO_DEVICE,
		[DEVICE_TO_HOST] = CUMOOR_DEVICE_TO_HOST,
	};

	if (transfer_device(transfer))
		return ways[transfer->direction];
	return transfer->direction == TO_FILE ? CUMOOR_HOST_TO_FILE : CUMOOR_FILE_TO_HOST;
}

/* Time in which several transfers were under way counts once. */
void traffic_add(const struct transfer *transfer)
{
	struct cumoor_device *dev = transfer_device(transfer);
	struct traffic *traffic = &(dev ? dev->traffic : host_traffic)[direction_of(transfer)];
	uint64_t now = now_ns(), counted = atomic_exchange(&traffic->counted_ns, now);

	if (!transfer->request.moved)
		return;
	record_moved(direction_of(transfer), transfer->request.moved);
	traffic->bytes += transfer->request.moved;
	traffic->ns += excess(now, max_u64(transfer->ready_ns, counted));
}

/* No other thread changes the transfer any more. */
static void complete(struct dispatcher *dispatcher, struct transfer *transfer)
{
	/* Blocks may be reused at once when the holds go, and after a failure nobody will wait. */
	if (transfer->refs.count || transfer->request.result)
		fence_set_wait(&transfer->copies);
	block_refs_drop(&transfer->refs);
	slots_release(&dispatcher->slots);
	pause_drop();

	mutex_lock(&dispatcher->lock);
	traffic_add(transfer);
	transfer->request.done = true;
	pthread_cond_broadcast(&transfer->finished);
	mutex_unlock(&dispatcher->lock);
}

void dispatcher_finish(struct dispatcher *dispatcher, unsigned int worker, struct batch *batch,
		       struct fence fence, int err)
{
	struct transfer *transfer = batch->transfer;
	bool last;

	mutex_lock(&dispatcher->lock);
	if (!batch->memory)
		wake(dispatcher, dispatcher->slots.equipped);
	if (fence.seq)
		dispatcher->slots.last[worker] = fence;
	fence_set_add(&transfer->copies, fence);
	request_fail(&transfer->request, err);
	transfer->request.moved += err ? 0 : batch->bytes - batch->unwanted;
	if (err && transfer->queued) {
		list_remove(&transfer->link);
		transfer->queued = false;
	}
	last = !--transfer->batches && !transfer->queued;
	mutex_unlock(&dispatcher->lock);
	if (last)
		complete(dispatcher, transfer);
}
