/* SPDX-License-Identifier: MIT */
/* A pool block, or an imported one, as the program sees it: one allocation of the driver's. */
#ifndef CUMOOR_PRELOAD_POOL_VIEW_H
#define CUMOOR_PRELOAD_POOL_VIEW_H

#include "preload/layer.h"

#define POOL_ALIGN 256 /* of every block */

struct view {
	CUdeviceptr start;
	size_t size;
	int card;
	void *block; /* that it lies in; NULL if it is imported */
	uint64_t import_id;
};

/* False unless @ptr is in such a block, on pages. Plain regions are the driver's own already. */
bool view_find(CUdeviceptr ptr, struct view *view);

/* Keep its pages in place, and give what stands for them. False if it cannot be exported. */
bool view_expose(const struct view *view, uint64_t *id);

/* The same for the block, if any, of a range that a network card is given. */
void view_expose_range(CUdeviceptr ptr, size_t size);

/* The device of a @block of the pool, or NULL. */
struct cumoor_device *block_device(const void *block);

#endif
