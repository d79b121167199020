/* SPDX-License-Identifier: MIT */
/* Writing a layout into a draft, one file at a time. */
#ifndef CUMOOR_CHECKPOINT_WRITE_WRITER_H
#define CUMOOR_CHECKPOINT_WRITE_WRITER_H

#include "checkpoint/draft.h"
#include "checkpoint/write/layout.h"

#define WRITER_TICK_NS (10 * NS_PER_MS)

struct writer {
	const struct draft *draft;
	const struct layout *layout;
	struct cumoor_device *dev;  /* NULL if all that it is given is host memory */
	struct cumoor_device *home; /* the save's, which may be NULL */
	cumoor_stream stream;	    /* of that; idle */
	struct stager *stager;	    /* held from its first need on */
	uint64_t written;	    /* of the tensors */

	/* Called at least every WRITER_TICK_NS of a write. An error ends it. */
	int (*tick)(struct writer *writer, uint64_t written);

	/* The one file that is partly written. */
	bool has_partial;
	size_t partial;
	int partial_fd;
};

/*
 * Write the segments and buffers of file @number, or if @copied those that a snapshot has taken,
 * which come last. Once none is left, the file is whole and durable.
 */
int writer_put(struct writer *writer, size_t number, bool copied);

int writer_hold_stager(struct writer *writer);
void writer_drop_stager(struct writer *writer);

void writer_close(struct writer *writer);

#endif
