// SPDX-License-Identifier: MIT
/* Giving another process descriptors for a block's pages. */

#include <unistd.h>

#include "platform/cuda/libcuda.h"
#include "platform/pause.h"
#include "pool/arena.h"
#include "pool/lane.h"
#include "pool/pending.h"

static int export_layout(const struct account *account, const struct block *block,
			 struct cumoor_export *layout, struct page ***pages)
{
	const struct region *region;
	uintptr_t start;

	if (block_pool(block)->plain || !account->dev->ops->page_export)
		return fail(-ENOTSUP, "a plain region has no pages: share it by classic CUDA IPC, "
				      "or set CUMOOR_POOL=paged");
	if (block_is_suspended(block))
		return fail_suspended((void *)block->addr);
	region = region_of(block);
	start = region_round_down(region, block->addr);
	layout->pages = (region_round_up(region, block_end(block)) - start) / region->page_size;
	layout->page_size = region->page_size;
	layout->offset = block->addr - start;
	layout->size = block->size - block->slack;
	*pages = page_at(region, start);
	return 0;
}

/* The block that starts at @ptr, locked. */
static int export_lock(const struct account *account, void *ptr, struct block **block)
{
	*block = block_lock_at((uintptr_t)ptr);
	if (*block && block_pool(*block)->account == account && (*block)->addr == (uintptr_t)ptr)
		return 0;
	if (*block)
		block_unlock(*block);
	return fail(-EINVAL, "%p is no block of device %d", ptr, account->dev->index);
}

static int export_locate(const struct account *account, void *ptr, struct cumoor_export *layout,
			 struct page ***pages)
{
	struct block *block;
	int err = export_lock(account, ptr, &block);

	if (err)
		return err;
	err = export_layout(account, block, layout, pages);
	block_unlock(block);
	return err;
}

static int export_pages(struct cumoor_device *dev, struct page **pages, size_t count, int *fds)
{
	for (size_t i = 0; i < count; i++) {
		int err = pages[i]->host ? fail(-ENOTSUP, "overflow pages cannot be exported")
					 : device_call(dev, page_export, pages[i]->handle, &fds[i]);

		if (err) {
			while (i--)
				close(fds[i]);
			return err;
		}
	}
	for (size_t i = 0; i < count; i++)
		pages[i]->shared = true;
	return 0;
}

int cumoor_export(struct cumoor_device *dev, void *ptr, struct cumoor_export *layout, int *fds,
		  size_t max_fds)
{
	struct account *account;
	struct page **pages = NULL;
	int err = dev && layout && (fds || !max_fds) ? account_get(dev, &account) : fail_null();

	if (err)
		return err;
	PAUSE_SCOPE();
	account_lock(account);
	err = export_locate(account, ptr, layout, &pages);
	if (!err && layout->pages > max_fds)
		err = fail(-ERANGE, "the block has %zu pages, so it needs that many descriptors",
			   (size_t)layout->pages);
	if (!err)
		err = export_pages(dev, pages, layout->pages, fds);
	account_unlock(account);
	return err;
}

/* A bijection that spreads each bit over all the others. */
static uint64_t scramble(uint64_t value)
{
	value = (value ^ value >> 32) * 0x9e3779b97f4a7c15;
	return (value ^ value >> 29) * 0x9e3779b97f4a7c15;
}

/* Any other page under the same addresses has been mapped later than all of these. */
static int expose_pages(void *ptr, const struct cumoor_export *layout, struct page **pages,
			uint64_t *id)
{
	uint64_t latest = 0;
	bool host = false;

	for (size_t i = 0; i < layout->pages; i++) {
		pages[i]->shared = true;
		host |= pages[i]->host;
		latest = max_u64(latest, pages[i]->mapping);
	}
	*id = scramble(scramble(scramble(latest) ^ (uintptr_t)ptr) ^ layout->size);
	return host ? fail(-ENOTSUP, "overflow pages cannot be exported") : 0;
}

static int tell_layer_of_free(struct block *block)
{
	struct claims *claims;
	int err;

	if (!cumoor_layer_reuse)
		return 0;
	err = claims_get(block, 0, &claims);
	if (!err)
		claims->exposed = true;
	return err;
}

/*
 * The layer calls this for a mere query or registration, so it must not wait for the account: that
 * may be in a hook, which waits for the caller. A live block's pages change only in a pause.
 */
int cumoor_block_expose(struct cumoor_device *dev, void *ptr, uint64_t *id)
{
	struct cumoor_export layout;
	struct account *account;
	struct page **pages = NULL;
	struct block *block;
	int err = dev && id ? account_get(dev, &account) : fail_null();

	if (err)
		return err;
	PAUSE_SCOPE();
	err = export_lock(account, ptr, &block);
	if (err)
		return err;
	err = export_layout(account, block, &layout, &pages);
	if (!err)
		err = tell_layer_of_free(block) ?: expose_pages(ptr, &layout, pages, id);
	block_unlock(block);
	return err;
}
