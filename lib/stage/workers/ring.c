// SPDX-License-Identifier: MIT
#include "stage/workers/ring.h"

#include <stdatomic.h>

#include "cumoor.h"
#include "stage/cache/page_cache.h"
#include "sys/error.h"
#include "sys/log.h"
#include "sys/settings.h"

#define BROKEN_PAUSE_NS (100 * NS_PER_US)

/*
 * liburing maps with raw system calls. Without this count, which every new ring reads,
 * ThreadSanitizer would take two rings that had the same address in turn for a race.
 */
static atomic_uint rings_closed;

static void uring_close(struct io_uring *uring)
{
	rings_closed++;
	io_uring_queue_exit(uring);
}

/* A sandbox may allow a ring to be set up, and then refuse to enter it. */
static int uring_try(struct io_uring *uring)
{
	struct io_uring_probe *probe = io_uring_get_probe_ring(uring);
	bool reads = probe && io_uring_opcode_supported(probe, IORING_OP_READ);
	struct io_uring_cqe *cqe;
	int err;

	io_uring_free_probe(probe);
	if (!reads)
		return -ENOSYS;
	io_uring_prep_nop(io_uring_get_sqe(uring));
	err = io_uring_submit(uring);
	if (err < 0)
		return err;
	do
		err = io_uring_wait_cqe(uring, &cqe);
	while (err == -EINTR);
	if (!err)
		io_uring_cqe_seen(uring, cqe);
	return err;
}

/* Buffers are not registered: that counts against memlock, and saves little on huge pages. */
static int uring_open(struct io_uring *uring, unsigned int entries)
{
	struct io_uring_params params = { .flags = IORING_SETUP_CQSIZE,
					  .cq_entries = entries * RING_BATCHES };
	int err = io_uring_queue_init_params(entries, uring, &params);

	if (err)
		return err;
	(void)atomic_load(&rings_closed);
	err = uring_try(uring);
	if (err)
		uring_close(uring);
	return err;
}

int ring_probe(void)
{
	struct io_uring uring;
	int err = uring_open(&uring, 1);

	if (!err)
		uring_close(&uring);
	return err;
}

static void warn_refused(int err)
{
	error_set_errno(err, "io_uring is refused, so the disk is reached by pread and pwrite");
	warn_once("%s", cumoor_error());
}

static bool ring_ready(struct ring *ring)
{
	if (ring->state == RING_UNUSED && settings.io != IO_THREADS) {
		int err = uring_open(&ring->uring, RING_BATCH);

		if (err)
			warn_refused(err);
		ring->state = err ? RING_REFUSED : RING_READY;
	}
	return ring->state == RING_READY;
}

static size_t submit_prepared(struct ring *ring, size_t count)
{
	size_t taken = 0;

	while (taken < count && ring->state == RING_READY) {
		int result = io_uring_submit(&ring->uring);

		if (result > 0) {
			taken += result;
		} else if (result != -EINTR) {
			/* What is left in the queue must never run, so never submit again. */
			ring->state = RING_BROKEN;
			warn_refused(result ? result : -EAGAIN);
		}
	}
	ring->in_flight += taken;
	return taken;
}

size_t ring_submit(struct ring *ring, struct io_range *ios, const struct io_call *calls,
		   size_t count)
{
	if (!ring_ready(ring))
		return 0;
	for (size_t i = 0; i < count; i++) {
		struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

		io_uring_prep_rw(calls[i].writing ? IORING_OP_WRITE : IORING_OP_READ, sqe,
				 calls[i].fd, calls[i].buffer, calls[i].size, calls[i].offset);
		io_uring_sqe_set_data(sqe, &ios[i]);
	}
	return submit_prepared(ring, count);
}

size_t ring_populate(struct ring *ring, struct io_range *spans, size_t count)
{
	if (!ring_ready(ring))
		return 0;
	for (size_t i = 0; i < count; i++) {
		struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

		io_uring_prep_madvise(sqe, spans[i].buffer, (off_t)(spans[i].end - spans[i].start),
				      MADV_POPULATE_READ);
		io_uring_sqe_set_data(sqe, &spans[i]);
	}
	return submit_prepared(ring, count);
}

struct io_range *ring_reap(struct ring *ring, bool wait, int *result)
{
	struct io_uring_cqe *cqe;
	struct io_range *io;

	if (!ring->in_flight)
		return NULL;
	/* The kernel may be using the slots, so there is no giving up on a call. */
	while (io_uring_peek_cqe(&ring->uring, &cqe)) {
		if (!wait)
			return NULL;
		if (ring->state == RING_BROKEN || io_uring_wait_cqe(&ring->uring, &cqe))
			sleep_ns(BROKEN_PAUSE_NS);
	}
	io = io_uring_cqe_get_data(cqe);
	*result = cqe->res;
	io_uring_cqe_seen(&ring->uring, cqe);
	ring->in_flight--;
	return io;
}

void ring_close(struct ring *ring)
{
	if (ring->state == RING_READY || ring->state == RING_BROKEN)
		uring_close(&ring->uring);
}
