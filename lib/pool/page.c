// SPDX-License-Identifier: MIT
#include "pool/page.h"

#include "pool/addrmap.h"
#include "pool/hook.h"
#include "pool/pinned.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

static int overflow_node(const struct account *account)
{
	return topology_usable_node(account->dev->info.node);
}

static int overflow_create(struct account *account, struct page *page)
{
	int err = pinned_charge(page->size, &page->pin);

	if (err)
		return err;
	err = device_call(account->dev, page_create, page->size, overflow_node(account),
			  &page->handle);
	if (err) {
		pinned_uncharge(&page->pin);
		return err;
	}
	account->overflow += page->size;
	warn_once("device %d is full: up to %s of host memory now backs its addresses, at the "
		  "speed of the link (CUMOOR_OVERFLOW)",
		  account->dev->index, SIZE(settings.overflow));
	return 0;
}

int page_create(struct account *account, size_t size, bool host, struct page **out)
{
	struct page *page = malloc(sizeof(*page));
	int err;

	if (!page)
		return fail_no_memory();
	*page = (struct page){ .size = size, .references = 1, .host = host };
	account->driver_calls++;
	if (host)
		err = overflow_create(account, page);
	else
		err = device_call(account->dev, page_create, size, -1, &page->handle);
	if (err) {
		free(page);
		return err;
	}
	if (!host)
		account_charge(account, size);
	*out = page;
	return 0;
}

void page_put(struct account *account, struct page *page)
{
	if (--page->references)
		return;
	account->driver_calls++;
	device_undo(account->dev, page_release, page->handle);
	if (page->host) {
		account->overflow -= page->size;
		pinned_uncharge(&page->pin);
	} else {
		account->reserved -= page->size;
	}
	free(page);
}

static int grant_access(struct account *account, uintptr_t addr, size_t size)
{
	int err = device_call(account->dev, page_access, (void *)addr, size);

	for (size_t i = 0; i < account->peer_count && !err; i++)
		err = device_call(account->peers[i], page_access, (void *)addr, size);
	account->driver_calls += 1 + account->peer_count;
	return err;
}

int pages_map(struct region *region, uintptr_t addr, size_t size, struct page *const *pages)
{
	struct account *account = region->arena->pool->account;
	size_t step = region->page_size, mapped = 0;
	int err = 0;

	while (mapped < size && !err) {
		account->driver_calls++;
		err = device_call(account->dev, page_map, (void *)(addr + mapped), step,
				  pages[mapped / step]->handle);
		if (!err)
			mapped += step;
	}
	if (!err)
		err = grant_access(account, addr, size);
	if (!err)
		err = addrmap_cover(addr, size);
	if (err) {
		if (mapped)
			device_undo(account->dev, page_unmap, (void *)addr, mapped);
		return err;
	}
	for (size_t i = 0; i < size / step; i++) {
		*page_at(region, addr + i * step) = pages[i];
		pages[i]->references++;
	}
	hooks_fire(region, addr, size, true);
	return 0;
}

void pages_unmap(struct region *region, uintptr_t addr, size_t size)
{
	struct account *account = region->arena->pool->account;

	hooks_fire(region, addr, size, false);
	addrmap_uncover(addr, size);
	account->driver_calls++;
	device_undo(account->dev, page_unmap, (void *)addr, size);
	for (uintptr_t at = addr; at < addr + size; at += region->page_size) {
		page_put(account, *page_at(region, at));
		*page_at(region, at) = NULL;
	}
}

static bool page_passes(const struct page *page, struct page_filter filter)
{
	return (filter.host || !page->host) && (filter.shared || !page->shared);
}

struct block *pages_hold_idle(struct block *block, struct page_filter filter, size_t most)
{
	const struct region *region = region_of(block);
	size_t step = region->page_size;
	uintptr_t first = region_round_up(region, block->addr);
	uintptr_t end = region_round_down(region, block_end(block)), start;

	/* From the high end, since blocks are carved from the low one. */
	while (end > first && !page_passes(*page_at(region, end - step), filter))
		end -= step;
	for (start = end; start > first && end - start < most; start -= step)
		if (!page_passes(*page_at(region, start - step), filter))
			break;
	if (start == end)
		return NULL;
	return heap_hold(block, start, end, &block_pool(block)->account->spares);
}
