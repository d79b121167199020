// SPDX-License-Identifier: MIT
#include "memory/page.h"

#include "memory/addrmap.h"
#include "memory/pinned.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

#define REMAP_TRIES 100
#define REMAP_PAUSE_NS (10 * NS_PER_MS)

static _Atomic uint64_t mappings;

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

/* One charge for them all, or two processes might each get half of the room, and both fail. */
int device_pages_create(struct memory *memory, size_t size, size_t more, struct page **pages,
			size_t *count)
{
	int err = more ? holding_charge(&memory->holding, more * size) : 0;

	for (; more && !err; more--) {
		err = page_create(memory, size, NULL, &pages[*count]);
		if (err)
			holding_uncharge(&memory->holding, more * size);
		else
			++*count;
	}
	return err;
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

/* With the driver alone: this tells neither the region nor the hooks. */
static int map_one(struct memory *memory, uintptr_t addr, const struct page *page)
{
	int err = device_call(memory->dev, page_map, (void *)addr, page->size, page->handle);

	memory->driver_calls++;
	if (err)
		return err;
	err = grant_access(memory, addr, page->size);
	if (err)
		device_undo(memory->dev, page_unmap, (void *)addr, page->size);
	return err;
}

/* The page is mapped meanwhile at addresses of its own. */
static int page_fill_from(struct memory *memory, const struct page *page, uintptr_t source)
{
	struct cumoor_device *dev = memory->dev;
	void *scratch;
	int err = device_call(dev, address_reserve, page->size, &scratch);

	if (err)
		return err;
	err = map_one(memory, (uintptr_t)scratch, page);
	if (!err) {
		err = device_call(dev, copy, scratch, (void *)source, page->size, NULL)
			      ?: device_call(dev, stream_sync, NULL);
		device_undo(dev, page_unmap, scratch, page->size);
	}
	device_undo(dev, address_free, scratch, page->size);
	return err;
}

/* The program must not go on with a hole there, so only a driver that has broken down ends this. */
static void map_again(struct memory *memory, uintptr_t addr, const struct page *page)
{
	struct error_text cause;
	int err, tries = 0;

	error_save(&cause);
	while ((err = map_one(memory, addr, page)) && (err == -ENOMEM || ++tries < REMAP_TRIES))
		sleep_ns(REMAP_PAUSE_NS);
	if (err)
		warn_once("an overflow page cannot be mapped again: %s", cumoor_error());
	error_restore(&cause);
}

static int page_replace(struct region *region, uintptr_t addr, struct page **page)
{
	struct memory *memory = region->memory;
	struct page *old = *page_at(region, addr);
	int err;

	hooks_fire(region, addr, old->size, false);
	device_undo(memory->dev, page_unmap, (void *)addr, old->size);
	err = map_one(memory, addr, *page);
	if (err) {
		map_again(memory, addr, old);
	} else {
		(*page)->mapping = ++mappings;
		*page_at(region, addr) = *page;
		*page = old;
	}
	hooks_fire(region, addr, old->size, true);
	return err;
}

int page_bring_home(struct region *region, uintptr_t addr)
{
	struct page *page;
	int err = device_pages_create(region->memory, region->page_size, 1, &page, &(size_t){ 0 });

	if (err)
		return err;
	err = page_fill_from(region->memory, page, addr) ?: page_replace(region, addr, &page);
	page_put(region->memory, page);
	return err;
}
