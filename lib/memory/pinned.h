/* SPDX-License-Identifier: MIT */
/* Pinned host memory: mapped on its node, charged to the job, and registered with the driver. */
#ifndef CUMOOR_MEMORY_PINNED_H
#define CUMOOR_MEMORY_PINNED_H

#include "memory/region.h"

/*
 * Where a driver refuses to register a large region at once, it is registered in pieces that end
 * at multiples of this. One copy must not cross from one registration into another.
 */
#define PINNED_PIECE GIB

/* Give @region its memory; and take that away. */
int pinned_region_map(struct region *region);
void pinned_region_unmap(struct region *region);

/* The driver has destroyed the context of @dev, and so unregistered what was registered there. */
void pinned_regions_forget(struct memory *pinned, const struct cumoor_device *dev);

/* If that has happened, the regions must be registered again before a block is handed out. */
extern atomic_bool pinned_has_unregistered;
int pinned_regions_register(struct memory *pinned);

/* Count host memory that the driver pins for us against the limit and the job's budget. */
int pinned_charge(struct memory *pinned, size_t bytes, struct pin *pin);
void pinned_uncharge(struct pin *pin);

#endif
