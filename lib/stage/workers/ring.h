/* SPDX-License-Identifier: MIT */
/* A worker's io_uring, for reads and writes that go to the disk. One thread uses it. */
#ifndef CUMOOR_STAGE_WORKERS_RING_H
#define CUMOOR_STAGE_WORKERS_RING_H

#include <liburing.h>
#include <stdbool.h>

#include "stage/io_file.h"

#define RING_BATCH 128 /* the most calls in one submission */
#define RING_BATCHES 4 /* the most submissions in flight */

/* Starts zeroed, and is set up at its first use. */
struct ring {
	struct io_uring uring;
	enum {
		RING_UNUSED,
		RING_READY,
		RING_REFUSED,
		RING_BROKEN
	} state;
	unsigned int in_flight;
};

/* 0, or why this process cannot use io_uring. */
int ring_probe(void);

/* Submit @calls[i] for each @ios[i]. Returns how many the kernel took: the rest are still to do. */
size_t ring_submit(struct ring *ring, struct io_range *ios, const struct io_call *calls,
		   size_t count);

/* The same for populating the mapping at each span's buffer. */
size_t ring_populate(struct ring *ring, struct io_range *spans, size_t count);

/* A range that the kernel has finished with, and its result. NULL if none is, and not @wait. */
struct io_range *ring_reap(struct ring *ring, bool wait, int *result);

/* Nothing may be in flight. */
void ring_close(struct ring *ring);

#endif
