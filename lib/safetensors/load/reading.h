/* SPDX-License-Identifier: MIT */
/* What to read from which files to fill some boxes, and the checksums that it must match. */
#ifndef CUMOOR_SAFETENSORS_LOAD_READING_H
#define CUMOOR_SAFETENSORS_LOAD_READING_H

#include "safetensors/slices/box.h"
#include "stage/tally.h"

/* What one box needs of one stored tensor. */
struct extent {
	const struct cumoor_tensor *stored;
	size_t owner;	     /* the caller's number for the box */
	size_t first, count; /* of the segments */
	uint64_t offset;     /* of the first of them */
	struct tally *tally; /* NULL if the tensor has no checksums */
};

/* Starts zeroed. */
struct reading {
	struct extent *extents;
	size_t count, room;
	struct segment_list segments;
	uint64_t wanted, total; /* bytes for the boxes, and with those that are only checked */
};

/* Add a box of @tensor that is not empty, for memory that is the @host's or else a device's. */
int reading_add(struct reading *reading, const struct cumoor_tensor *tensor, const struct box *box,
		bool host, size_t owner);

/* Add all of @tensor, only to check it. */
int reading_add_check(struct reading *reading, const struct cumoor_tensor *tensor);

/* Put the extents in the order of their files. */
void reading_sort(struct reading *reading);

/* -ESTALE if a file has been rewritten since it was opened. */
int reading_check_versions(const struct reading *reading);

/* Once all has been read. */
int reading_verify(const struct reading *reading);

void reading_free(struct reading *reading);

#endif
