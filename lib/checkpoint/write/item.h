/* SPDX-License-Identifier: MIT */
/* Checking the slices of a save, and deciding what each is stored as. */
#ifndef CUMOOR_CHECKPOINT_WRITE_ITEM_H
#define CUMOOR_CHECKPOINT_WRITE_ITEM_H

#include "safetensors/slices/box.h"

struct item {
	struct cumoor_tensor tensor; /* as it is stored; its offset is from the end of the header */
	const struct cumoor_slice *slice;
	size_t position; /* of that */
	bool renamed;	 /* it is not its whole array, and owns its name and shape */
	bool host;
};

struct items {
	struct item *items;
	size_t count;
	uint64_t bytes;
	bool on_host, on_device; /* some of their memory is, not counting buffers */
};

/* With @whole, they must cover their arrays. @dev may be NULL. Free them even after a failure. */
int items_make(struct items *items, struct cumoor_device *dev, const struct cumoor_slice *slices,
	       size_t count, bool whole);
void items_free(struct items *items);

/* Append the segments of one that is not empty, and that begins at @offset of its file. */
int item_segments(const struct item *item, uint64_t offset, struct segment_list *list);

#endif
