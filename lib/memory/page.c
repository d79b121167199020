// SPDX-License-Identifier: MIT
#include "memory/page.h"

#include "memory/addrmap.h"
#include "memory/pinned.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

int page_create(struct memory *memory, size_t size, struct pin *pin, struct page **out)
{
	int node = pin ? topology_usable_node(memory->dev->info.node) : -1;
	struct page *page = calloc(1, sizeof(*page));
	int err = page ? device_call(memory->dev, page_create, size, node, &page->handle)
		       : fail_no_memory();

	assert_held(&memory->lock);
	memory->driver_calls++;
	if (err) {
		if (pin)
			pinned_uncharge(pin);
		free(page);
		return err;
	}
	page->size = size;
	page->references = 1;
	*out = page;
	if (!pin) {
		memory_add(memory, size);
		return 0;
	}
	page->host = true;
	page->pin = *pin;
	memory->overflow += size;
	warn_once("device %d is full: up to %s of host memory now backs its addresses, at the "
		  "speed of the link (CUMOOR_OVERFLOW)",
		  memory->dev->index, SIZE(settings.overflow));
	return 0;
}

void page_put(struct memory *memory, struct page *page)
{
	assert_held(&memory->lock);
	if (--page->references)
		return;
	memory->driver_calls++;
	device_undo(memory->dev, page_release, page->handle);
	if (page->host) {
		memory->overflow -= page->size;
		pinned_uncharge(&page->pin);
	} else {
		memory_subtract(memory, page->size);
	}
	free(page);
}

static int grant_access(struct memory *memory, uintptr_t addr, size_t size)
{
	int err = device_call(memory->dev, page_access, (void *)addr, size);

	for (size_t i = 0; i < memory->peer_count && !err; i++)
		err = device_call(memory->peers[i], page_access, (void *)addr, size);
	memory->driver_calls += 1 + memory->peer_count;
	return err;
}

int pages_map(struct region *region, uintptr_t addr, size_t size, struct page *const *pages)
{
	static _Atomic uint64_t mappings;
	struct memory *memory = region->memory;
	size_t step = region->page_size, mapped = 0;
	int err = 0;

	assert_held(&memory->lock);
	while (mapped < size && !err) {
		memory->driver_calls++;
		err = device_call(memory->dev, page_map, (void *)(addr + mapped), step,
				  pages[mapped / step]->handle);
		if (!err)
			mapped += step;
	}
	if (!err)
		err = grant_access(memory, addr, size);
	if (!err)
		err = addrmap_cover(addr, size);
	if (err) {
		if (mapped)
			device_undo(memory->dev, page_unmap, (void *)addr, mapped);
		return err;
	}
	for (size_t i = 0; i < size / step; i++) {
		*page_at(region, addr + i * step) = pages[i];
		pages[i]->references++;
		pages[i]->mapping = ++mappings;
	}
	hooks_fire(region, addr, size, true);
	return 0;
}

void pages_unmap(struct region *region, uintptr_t addr, size_t size)
{
	struct memory *memory = region->memory;

	assert_held(&memory->lock);
	hooks_fire(region, addr, size, false);
	addrmap_uncover(addr, size);
	memory->driver_calls++;
	device_undo(memory->dev, page_unmap, (void *)addr, size);
	for (uintptr_t at = addr; at < addr + size; at += region->page_size) {
		page_put(memory, *page_at(region, at));
		*page_at(region, at) = NULL;
	}
}
