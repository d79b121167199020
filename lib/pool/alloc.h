/* SPDX-License-Identifier: MIT */
/* Allocating and freeing, for the rest of the library. */
#ifndef CUMOOR_POOL_ALLOC_H
#define CUMOOR_POOL_ALLOC_H

#include "pool/site.h"

/* Set while this thread must not run the pressure callback: inside it, or with a lock held. */
extern _Thread_local bool pressure_muted;

/* Allocate at a site that is locked, and unlock it. */
int alloc_at(struct cumoor_pool *pool, struct site *site, size_t size, void **ptr);

/* Free the block at @ptr of @account once @fence has passed. */
int free_after(struct account *account, void *ptr, struct fence fence);

/* Free a block that no queued work has touched. This needs no event, so it cannot fail. */
void free_untouched(struct cumoor_device *dev, void *ptr);

#endif
