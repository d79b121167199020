/* SPDX-License-Identifier: MIT */
/*
 * A device's staging memory. It is taken from the pinned pool when the first transfer comes and
 * freed after the last, so an idle process can trim it away.
 *
 * Pinning it all takes about a tenth as long as a load. So it comes in two blocks: a process's
 * first transfer waits only for the first few workers' slots. The rest are pinned while those work,
 * once enough has been asked of them.
 */
#ifndef CUMOOR_STAGE_WORKERS_SLOTS_H
#define CUMOOR_STAGE_WORKERS_SLOTS_H

#include "stage/workers/batch.h"
#include "sys/lock.h"

#define MAX_WORKERS 64
#define MAX_SLOTS RING_BATCHES /* of one worker */

/* The slots of some workers, and after them each slot's table of pieces. */
struct slot_block {
	char *memory;
	size_t size; /* of one slot */
	unsigned int workers;
};

struct slots {
	struct mutex lock;
	unsigned int clients;
	/* Constant while there are clients. */
	bool pinned; /* false without a device */
	enum stores stores;
	size_t size;  /* that no slot exceeds */
	size_t bytes; /* that the blocks together do not exceed */
	unsigned int workers, each;
	struct slot_block first;
	/* Set with the first, or by slots_pin_rest(). Raising @equipped publishes it. */
	struct slot_block rest;
	atomic_uint equipped; /* how many workers have slots */
	bool rest_is_due;     /* while there are clients, guarded by the dispatcher's lock */
	bool rest_was_pinned; /* so the pool probably has it at hand */
	/* The last copy of each worker. It writes its own only while it has a client's batch. */
	struct fence last[MAX_WORKERS];
};

/* Get slots for up to @workers, or fewer and smaller ones if pinned memory is short. */
int slots_acquire(struct slots *slots, struct cumoor_device *dev, unsigned int workers);
void slots_release(struct slots *slots);

/* For the one worker that has cleared @rest_is_due. If it fails, the first workers do it all. */
void slots_pin_rest(struct slots *slots, struct cumoor_device *dev);

/* Point @batch at slot @index of @worker, and return that slot's size. */
size_t slots_assign(const struct slots *slots, unsigned int worker, unsigned int index,
		    struct batch *batch);

#endif
