/* SPDX-License-Identifier: MIT */
/* Allocating and freeing, for the rest of the library. */
#ifndef CUMOOR_POOL_ALLOC_H
#define CUMOOR_POOL_ALLOC_H

#include "pool/subpool/capture.h"

/* Set while this thread must not run the pressure callback: inside it, or with a lock held. */
extern _Thread_local bool pressure_muted;

/* What moves things out of @dev, or out of pinned memory if that is NULL. */
struct evictor {
	/* For a block of @size: 1 to try again, 0 if nothing is idle, or why none could go. */
	int (*evict)(struct cumoor_device *dev, size_t size);
	/* After the last eviction, unless callbacks were muted before: evict() may mute them. */
	void (*finish)(const struct cumoor_device *dev);
};

/* Set by the buffer layer. */
extern const struct evictor *_Atomic pressure_evictor;

/* Run what a failed allocation left out for callbacks_muted. True if that may have made room. */
bool pressure_relieve(struct cumoor_device *dev, size_t size);

/* For memory that is not the pool's: evict a buffer, or else do that. Likewise. */
bool pressure_make_way(struct cumoor_device *dev, size_t size);

/* From what an attached stream has in hand, with no wait and no callback; or NULL. */
void *alloc_if_warm(struct cumoor_device *dev, size_t size, unsigned int place, cumoor_stream s);

/* For any stream. A NULL @pool is the main pool or, in a capture, the graph's. */
int alloc_generally(struct cumoor_device *dev, struct pool *pool, size_t size, unsigned int place,
		    cumoor_stream s, void **ptr);

/* The stream's timeline is locked. This may let go of it meanwhile. */
int alloc_on(struct pool *pool, const struct stream *stream, size_t size, unsigned int place,
	     void **ptr);

/* Count a request that has found no room, and set the message. */
int fail_full(struct pool *pool, size_t size, bool over_budget);

/* Free the block at @ptr of @account once @fence has passed. */
int free_after(struct account *account, void *ptr, struct fence fence);

/* Free a block that no queued work has touched. This needs no event, so it cannot fail. */
void free_untouched(struct cumoor_device *dev, void *ptr);

#endif
