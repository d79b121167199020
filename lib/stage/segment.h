/* SPDX-License-Identifier: MIT */
/* A run of memory and its place in a file, and telling what kind of memory it is. */
#ifndef CUMOOR_STAGE_SEGMENT_H
#define CUMOOR_STAGE_SEGMENT_H

#include "platform/device.h"

/* @rows runs of @size bytes, never 0: @pitch apart in memory, and @stride apart in the file. */
struct segment {
	char *ptr;
	size_t size;
	uint64_t offset; /* in the file; or the host address */
	uint64_t rows, stride, pitch;
	struct io_file *file; /* set by transfer_add() */
	struct tally *tally;  /* that its bytes are added to, or NULL */
	bool host;	      /* @ptr is host memory */
	bool may_change;      /* a write needs a copy, or its tally could differ from the file */
	bool tally_only;      /* it is read for nothing else, so it has no @ptr, and one row */
};

/* -EINVAL unless @segment is one kind of memory; then set its @host. @dev may be NULL. */
int segment_classify(struct cumoor_device *dev, struct segment *segment);

/* Pageable if either end of the range is, or if it is the registry's to deal with. */
int range_classify(struct cumoor_device *dev, const void *ptr, size_t size,
		   enum cumoor_memory *kind);

#endif
