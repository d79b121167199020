/* SPDX-License-Identifier: MIT */
/*
 * A queue of transfers, which workers take from batch by batch.
 *
 * A transfer stays in `waiting` until its stream gets to it, and takes no slot meanwhile. Those in
 * `ready` take turns. Workers' streams never wait for anything, so their copies always finish.
 * The lock comes before a timeline's, and is never held with the slots' or a pool's.
 */
#ifndef CUMOOR_STAGE_WORKERS_DISPATCHER_H
#define CUMOOR_STAGE_WORKERS_DISPATCHER_H

#include "stage/workers/slots.h"

struct dispatcher {
	struct cumoor_device *dev;
	struct slots slots;

	struct mutex lock;
	struct list waiting, ready;
	pthread_cond_t wake[MAX_WORKERS];
	uint64_t asleep;       /* a bit for each worker */
	uint64_t added, asked; /* its transfers so far, and their bytes */
	uint64_t poll_pause_ns, poll_due_ns;
	bool stopping;
};

void dispatcher_init(struct dispatcher *dispatcher, struct cumoor_device *dev);

/* Fail all its transfers, and let the workers end. This sets the thread's message. */
void dispatcher_stop(struct dispatcher *dispatcher);

/* The slots have been acquired for @transfer, and are released when it is done. */
void dispatcher_add(struct dispatcher *dispatcher, struct transfer *transfer);

/* How many workers it can keep busy. */
unsigned int workers_for(const struct dispatcher *dispatcher, const struct transfer *transfer);

/* Let the workers go on to the first @count segments, whose addresses are now set. */
void dispatcher_allow(struct transfer *transfer, size_t count);

void dispatcher_cancel(struct transfer *transfer);

/* Wait for up to @ns, or for good with UINT64_MAX. True if the transfer is done. */
bool dispatcher_wait(struct transfer *transfer, uint64_t ns);

/*
 * Put the next batch in slot @index of @worker. If there is none, this waits if @sleep, and then
 * returns false only at exit. A batch of a failed transfer is empty. So is one with no memory,
 * which asks the worker to call slots_pin_rest().
 */
bool dispatcher_claim(struct dispatcher *dispatcher, unsigned int worker, unsigned int index,
		      struct batch *batch, bool sleep);

/* Return a batch, whose copies end at @fence. If @err, this thread's message says why. */
void dispatcher_finish(struct dispatcher *dispatcher, unsigned int worker, struct batch *batch,
		       struct fence fence, int err);

/* NULL if all its memory is the host's. */
struct cumoor_device *transfer_device(const struct transfer *transfer);

/* Count a transfer that has ended in the statistics. */
void traffic_add(const struct transfer *transfer);

#endif
