/* SPDX-License-Identifier: MIT */
/*
 * Registration of the caller's memory, on request or by the cache.
 *
 * The driver goes on believing in a registration whose memory has been unmapped, and would copy
 * from the old pages. So whatever hands a host address to the driver asks here first.
 */
#ifndef CUMOOR_MEMORY_REGISTRY_H
#define CUMOOR_MEMORY_REGISTRY_H

#include "platform/device.h"

/*
 * What the driver calls a range's first byte and, unless that is pageable, its last. Both count as
 * pageable if the range touches a registration, since its copies are for registry_copy() to make.
 */
int registry_classify(struct cumoor_device *dev, const void *ptr, size_t size,
		      enum cumoor_memory ends[2]);

/* Drop all registrations in a range that the library has just been given: they are dead. */
void registry_forget(const void *ptr, size_t size);

/* Drop those that were made in @dev's context, which has gone and taken them with it. */
void registry_forget_device(const struct cumoor_device *dev);

/* Empty the cache. True if there was anything in it. */
bool registry_shed_cache(void);

struct registered_copy {
	struct cumoor_device *dev;
	char *host, *device;
	size_t size;
	bool to_device;
	cumoor_stream stream;
};

/*
 * Queue a copy if all of its host range is registered, or with @may_cache can be. -ENOENT if not.
 * Without @may_cache, what the cache has registered does not count.
 */
int registry_copy(const struct registered_copy *copy, bool may_cache);

#endif
