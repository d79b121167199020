/* SPDX-License-Identifier: MIT */
/* A box of an array's elements, and the runs of bytes that it makes in a file and in memory. */
#ifndef CUMOOR_SAFETENSORS_SLICES_BOX_H
#define CUMOOR_SAFETENSORS_SLICES_BOX_H

#include "stage/segment.h"

#define BOX_DIMS 32

struct box {
	size_t dims;
	unsigned int bits;	  /* of one element */
	uint64_t shape[BOX_DIMS]; /* of the array, which is dense in the file */
	uint64_t start[BOX_DIMS], count[BOX_DIMS];
	uint64_t strides[BOX_DIMS]; /* in memory, in elements */
	uint64_t lead;		    /* elements in memory before its first */
};

/* Segments whose @ptr is only an offset, from the start of their box's memory. */
struct segment_list {
	struct segment *items;
	size_t count, room;
};

/* All of @array, whose size fits in 64 bits, dense. With too many dimensions, it has only one. */
void box_whole(struct box *box, const struct cumoor_tensor *array);

/* Make it dense in memory, after a change to its counts. */
void box_pack(struct box *box);

/* Check what @slice says about its box of @array. */
int box_of_slice(struct box *box, const struct cumoor_tensor *array,
		 const struct cumoor_slice *slice);

uint64_t box_elements(const struct box *box);

/* The bytes of memory from its first element to the end of its last. */
uint64_t box_reach(const struct box *box);

/* What @box has of the elements from @start on that @stored holds, as a box of @stored. */
void box_clip(struct box *clipped, const struct box *box, const uint64_t *start,
	      const struct cumoor_tensor *stored);

/*
 * Append the segments of a box that is not empty, in the order of the file. They are like @model,
 * whose offset is the array's. -EINVAL if one would split a byte.
 */
int box_segments(const struct box *box, struct segment model, struct segment_list *list);

int segment_list_add(struct segment_list *list, struct segment segment);

#endif
