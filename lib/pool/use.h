/* SPDX-License-Identifier: MIT */
/* Keeping a block from being reused while others still touch it. */
#ifndef CUMOOR_POOL_USE_H
#define CUMOOR_POOL_USE_H

#include "pool/site.h"

/*
 * A fence that keeps the live block at @ptr from reuse until the work now at the locked @site is
 * over. If that is a capture and the block is not its graph's own, that is the graph's release.
 * Unlocks the site.
 */
int site_fence_for(struct site *site, const void *ptr, struct fence *fence);

/* Make the free of the live block that holds @ptr wait for @fence. */
int use_until(const void *ptr, struct fence fence);

/* -EINVAL if the range starts in a live block and runs past its end. */
int range_check(const void *ptr, size_t size);

/* Whether @ptr is in a pinned pool's live block. */
bool range_is_pooled_pinned(const void *ptr);

/* Whether it is in a device's. */
bool range_is_pooled_device(const void *ptr);

/* Blocks that a request writes to. They may be freed, but are not reused. Starts zeroed. */
struct holds {
	struct claims **items;
	size_t count, room;
	uintptr_t last_start, last_end;
};

/* Hold the block that @ptr is in, if there is one. */
int holds_add(struct holds *holds, const void *ptr);
void holds_drop(struct holds *holds);

#endif
