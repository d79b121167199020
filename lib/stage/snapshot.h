/* SPDX-License-Identifier: MIT */
/*
 * A quick copy of memory that is to be written to files later, so that its owner can go on. It is
 * aligned like the files, so it is written from where it lies.
 */
#ifndef CUMOOR_STAGE_SNAPSHOT_H
#define CUMOOR_STAGE_SNAPSHOT_H

#include "gc/fence.h"
#include "stage/segment.h"

/* What is to go into one file. The owner frees @copied. */
struct file_image {
	struct segment *segments; /* end to end, and up to @size */
	size_t count;
	uint64_t size;
	bool excluded; /* no snapshot is to take any of it */

	/* What a snapshot has taken from the front of those. */
	struct segment *copied;
	size_t copied_count, copied_room;
	size_t row_taken; /* of the first row that is left */
};

struct snapshot {
	/* The caller sets these, and zeroes the rest. */
	struct cumoor_device *dev; /* if NULL, its memory is not pinned, but has the same limit */
	const char *tag;
	struct file_image *images;
	size_t image_count;

	struct chunk *chunks;
	size_t count, room;
	struct cumoor_piece *table; /* of small segments, if there are many */
	size_t table_count, table_room;
	bool uses_stream;
	struct fence taken;
};

/* Get memory for as much of the images as there is room for. True if that is all. */
bool snapshot_reserve(struct snapshot *snapshot);

/*
 * Copy that much: host memory at once, so @s must be idle if there is any, and the rest in order on
 * @s. The images are left with the segments that it has not taken.
 */
int snapshot_take(struct snapshot *snapshot, cumoor_stream s);

/* Give the memory back, without waiting for the copies. It can then be reserved again. */
void snapshot_drop(struct snapshot *snapshot);

#endif
