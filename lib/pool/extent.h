/* SPDX-License-Identifier: MIT */
/*
 * The caller's memory that the driver has registered: extents that never overlap, in the order of
 * their addresses. Nothing here locks; registry.c does.
 */
#ifndef CUMOOR_POOL_EXTENT_H
#define CUMOOR_POOL_EXTENT_H

#include "gc/fence.h"
#include "sys/module.h"

struct extent {
	uintptr_t start, end;
	struct pin pin;
	struct cumoor_device *registrar; /* NULL with pinning off */
	struct fence_set copies;
	uint64_t last_use; /* of one that the cache made; 0 for one that the caller asked for */
};

struct extents {
	struct extent *items;
	size_t count, room;
	uint64_t cached_bytes;
};

/* The index of the first extent that ends after @addr. */
size_t extents_after(const struct extents *extents, uintptr_t addr);

/* Register a range that touches no extent. A cached one, with a @use, needs the module's pin. */
int extents_add(struct extents *extents, uintptr_t start, uintptr_t end, uint64_t use);

/* Wait for its copies, and unregister it. */
void extents_remove(struct extents *extents, size_t index);

/* The first part of [*@start, *@end) that no extent covers. False if there is none. */
bool extents_gap(const struct extents *extents, uintptr_t *start, uintptr_t *end);

#endif
