/* SPDX-License-Identifier: MIT */
/* Deciding where in which file each slice of a save goes. */
#ifndef CUMOOR_CHECKPOINT_WRITE_LAYOUT_H
#define CUMOOR_CHECKPOINT_WRITE_LAYOUT_H

#include "safetensors/slices/box.h"
#include "stage/snapshot.h"
#include "stage/tally.h"

/* A slice that is in a buffer. Its segments' addresses are offsets into that. */
struct buffer_slice {
	const struct cumoor_slice *slice;
	struct segment_list segments;
};

struct layout_file {
	struct segment header;	      /* with its length and padding */
	struct tally *tally;	      /* of its tensors */
	struct segment_list segments; /* those of its image */
	struct buffer_slice *buffers; /* a file that has any is written during the call */
	size_t buffer_count, buffer_room;
};

/* But for its buffers, it does not point into the slices, and only at their memory. */
struct layout {
	size_t count; /* of files */
	struct layout_file *files;
	struct file_image *images; /* of the tensors that are in memory, and not empty */
	uint64_t bytes;		   /* of the tensors */
	bool on_host, on_device;   /* some of that memory is */
};

/* @dev may be NULL. Free @layout even after a failure. */
int layout_make(struct layout *layout, struct cumoor_device *dev, const struct cumoor_slice *slices,
		size_t count, const struct cumoor_save_options *options);
void layout_free(struct layout *layout);

#endif
