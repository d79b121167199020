/* SPDX-License-Identifier: MIT */
/* A batch is as much of a transfer as one slot holds: ranges of a file, and copies. */
#ifndef CUMOOR_STAGE_WORKERS_BATCH_H
#define CUMOOR_STAGE_WORKERS_BATCH_H

#include "stage/cpu/line_copy.h"
#include "stage/transfer.h"
#include "stage/workers/ring.h"

#define BATCH_PIECES 2048
#define BATCH_TABLE (BATCH_PIECES * sizeof(struct cumoor_piece))

struct batch {
	struct transfer *transfer;
	char *memory;		     /* pinned, aligned to DIRECT_ALIGN */
	enum stores stores;	     /* that fill it */
	struct cumoor_piece *pieces; /* pinned too, for scatter(); in the order of the slot */
	size_t piece_count;
	bool continues[BATCH_PIECES]; /* a file's piece is not its segment's first */
	bool in_run[BATCH_PIECES];    /* it is part of one of the @runs */
	bool on_host;		      /* the pieces' other ends are host memory */
	bool packed;  /* the pieces that join were read to where they are sent from */
	size_t bytes; /* of the transfer */

	struct tally_run runs[BATCH_PIECES]; /* the bytes that have a tally */
	size_t run_count;
	size_t unwanted; /* of @bytes, those that are read only for it */

	struct io_file *file;
	struct io_range ios[RING_BATCH]; /* with no pieces, in the caller's own memory */
	size_t io_count;
	char *host; /* the pageable end, where there is no file */
};

/* Take up to @room bytes of memory's worth from the transfer's cursor, which this moves on. */
void batch_take(struct batch *batch, struct transfer *transfer, size_t room);

/* Whether piece @index of a read is to be sent as part of the one before it. */
bool batch_joins(const struct batch *batch, size_t index);

/* Move the bytes of a batch that has no file between its slot and its pageable end. */
void batch_copy_pageable(const struct batch *batch);

/* Add its runs to their tallies, while the slot has them as the file does. */
int batch_tally(const struct batch *batch);

/* Make the copies of a batch that is on_host. */
void batch_copy(const struct batch *batch);

/* Queue those of any other on @s. Some may be queued even if this fails. */
int batch_send(struct batch *batch, cumoor_stream s);

#endif
