// SPDX-License-Identifier: MIT
#include "memory/region.h"

#include "memory/addrmap.h"
#include "memory/pinned.h"

static int space_reserve(struct region *region, size_t least)
{
	void *ptr;

	for (;;) {
		int err = device_call(region->memory->dev, address_reserve, region->size, &ptr);

		region->memory->driver_calls++;
		if (!err)
			region->addr = (uintptr_t)ptr;
		if (err != -ENOMEM || region->size == least)
			return err;
		region->size = max_u64(round_down(region->size / 2, region->page_size), least);
	}
}

int region_reserve(struct region *region, size_t page_size, size_t size, size_t least)
{
	int err;

	assert_held(&region->memory->lock);
	region->size = size;
	region->page_size = page_size;
	region->pages = calloc(size / page_size, sizeof(struct page *));
	err = region->pages ? space_reserve(region, least) : fail_no_memory();
	if (err)
		free(region->pages);
	else
		list_append(&region->memory->regions, &region->link);
	return err;
}

static int backing_get(struct region *region)
{
	struct cumoor_device *dev = region->memory->dev;
	void *ptr;
	int err;

	if (!dev)
		return pinned_region_map(region);
	err = device_call(dev, region_alloc, region->asked, &ptr);
	if (!err)
		region->addr = (uintptr_t)ptr;
	return err;
}

static void backing_put(struct region *region)
{
	struct cumoor_device *dev = region->memory->dev;

	if (dev)
		device_undo(dev, region_free, (void *)region->addr);
	else
		pinned_region_unmap(region);
}

int region_allocate(struct region *region, size_t size)
{
	struct memory *memory = region->memory;
	int err;

	assert_held(&memory->lock);
	region->asked = size;
	region->size = round_up(size, BLOCK_ALIGN);
	err = holding_charge(&memory->holding, region_footprint(size));
	if (err)
		return err;
	memory->driver_calls++;
	err = backing_get(region);
	if (err)
		goto uncharge;
	err = addrmap_cover(region->addr, region->size);
	if (err)
		goto put;
	memory_add(memory, region_footprint(size));
	list_append(&memory->regions, &region->link);
	hooks_fire(region, region->addr, region->size, true);
	return 0;

put:
	backing_put(region);
uncharge:
	holding_uncharge(&memory->holding, region_footprint(size));
	return err;
}

void region_release(struct region *region)
{
	struct memory *memory = region->memory;

	assert_held(&memory->lock);
	memory->driver_calls++;
	if (region->page_size) {
		device_undo(memory->dev, address_free, (void *)region->addr, region->size);
	} else {
		hooks_fire(region, region->addr, region->size, false);
		addrmap_uncover(region->addr, region->size);
		backing_put(region);
		memory_subtract(memory, region_footprint(region->size));
	}
	list_remove(&region->link);
	free(region->pages);
	free(region->absences);
}
