/* SPDX-License-Identifier: MIT */
/*
 * Moving bytes between memory and files, or between device and pageable memory. Every transfer is
 * made by transfer_new() and transfer_add(), then started, and then ended. Whichever step fails,
 * transfer_end() cleans up.
 */
#ifndef CUMOOR_STAGE_TRANSFER_H
#define CUMOOR_STAGE_TRANSFER_H

#include "gc/fence.h"
#include "pool/use.h"
#include "stage/io_file.h"
#include "stage/request.h"
#include "stage/segment.h"
#include "stage/tally.h"

/* Up to this size a transfer is faster on the caller's thread than by waking a worker. */
#define INLINE_BYTES (256 * KIB)

enum direction {
	FROM_FILE,
	TO_FILE,
	HOST_TO_DEVICE,
	DEVICE_TO_HOST
};

struct cursor {
	size_t segment;
	uint64_t row;
	size_t at;
};

struct transfer {
	struct cumoor_request request;

	/* Constant once it has started. */
	struct cumoor_device *dev;
	enum direction direction;
	uint64_t total;
	bool async, has_rows;
	cumoor_stream stream; /* of an async one; it is only compared */
	struct io_file *files;
	struct block_refs refs;
	struct tally *tally;	       /* its own, to verify at its end; or NULL */
	struct dispatcher *dispatcher; /* NULL unless the workers were given it */

	/* Guarded by the dispatcher's lock, as is the request's result. */
	struct list link;
	struct fence start;
	uint64_t number; /* in the order in which they came */
	uint64_t ready_ns;
	size_t allowed; /* segments whose address is known; the rest must wait */
	struct cursor cursor;
	unsigned int batches; /* in workers' hands */
	bool queued;	      /* in one of the dispatcher's lists */
	struct fence_set copies;
	pthread_cond_t finished;

	size_t count;
	struct segment segments[];
};

/* For up to @count segments, of @total bytes together. */
int transfer_new(struct cumoor_device *dev, enum direction direction, size_t count, uint64_t total,
		 struct transfer **transfer);

/*
 * Add a segment of the file @fd, which messages call @name unless that is NULL. Segments come file
 * by file, and by offset. A read with a @name is a model's.
 * Either all have the address that they need, or none has until dispatcher_allow().
 */
int transfer_add(struct transfer *transfer, struct segment segment, int fd, const char *name);

/* Whether it is faster on the caller's thread, and so needs no stager. */
bool transfer_is_small(const struct transfer *transfer);

/* Its memory is ready. Carry out a small one here, with copies on @s, and submit any other. */
int transfer_start(struct transfer *transfer, struct stager *stager, cumoor_stream s);

/* Wait for it and free it. With an @err, which is returned, stop it instead; it may be NULL. */
int transfer_end(struct transfer *transfer, int err, cumoor_stream s);

#endif
