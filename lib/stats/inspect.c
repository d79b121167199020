// SPDX-License-Identifier: MIT
/* Saying what is live: walks, totals by tag, and leaks. */

#include "pool/lane.h"
#include "stats/census.h"
#include "stats/observer.h"
#include "sys/containers/array.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/settings.h"
#include "sys/size.h"

struct snapshot {
	struct cumoor_block *blocks;
	size_t count, room;
};

static struct cumoor_block describe(const struct block *block)
{
	struct pool *pool = block_pool(block);
	const struct account *account = pool->account;

	return (struct cumoor_block){
		.struct_size = sizeof(struct cumoor_block),
		.ptr = (void *)block->addr,
		.size = block->size - block->slack,
		.tag = tag_name(block->tag),
		.dev = account->dev,
		.pool = account->dev && pool != account->main ? pool->handle : NULL,
		.node = pool->node,
		.place = place_name(block->place),
	};
}

int cumoor_block_find(const void *ptr, struct cumoor_block *out)
{
	struct cumoor_block found;
	struct block *block;
	int err = process_check();

	if (err)
		return err;
	block = block_lock_at((uintptr_t)ptr);
	if (!block)
		return fail(-ENOENT, "%p is in no live block", ptr);
	found = describe(block);
	if (block_pool(block)->plain)
		found.region = (void *)region_of(block)->addr;
	block_unlock(block);
	return struct_copy_out(out, &found);
}

static int snapshot_region(const struct arena_region *region, void *data)
{
	struct snapshot *snapshot = data;

	for (const struct block *block = &region->first; block; block = block->next) {
		if (block->state != BLOCK_LIVE)
			continue;
		if (array_grow(&snapshot->blocks, &snapshot->room, snapshot->count))
			return -ENOMEM;
		snapshot->blocks[snapshot->count] = describe(block);
		snapshot->blocks[snapshot->count++].region =
			region->base.page_size ? NULL : (void *)region->base.addr;
	}
	return 0;
}

static int larger_block_first(const void *a, const void *b)
{
	return compare_u64(((const struct cumoor_block *)b)->size,
			   ((const struct cumoor_block *)a)->size);
}

int cumoor_blocks_walk(struct cumoor_device *dev,
		       int (*fn)(const struct cumoor_block *block, void *data), void *data)
{
	struct snapshot snapshot = { 0 };
	struct account *account;
	int err = fn ? account_get(dev, &account) : fail_null();

	if (!err)
		err = regions_walk(account, snapshot_region, &snapshot);
	if (!err && snapshot.count)
		qsort(snapshot.blocks, snapshot.count, sizeof(*snapshot.blocks),
		      larger_block_first);
	for (size_t i = 0; i < snapshot.count && !err; i++)
		err = fn(&snapshot.blocks[i], data);
	free(snapshot.blocks);
	return err;
}

int cumoor_tags_walk(struct cumoor_device *dev,
		     int (*fn)(const char *tag, uint64_t bytes, uint64_t blocks, void *data),
		     void *data)
{
	struct census census;
	struct account *account;
	int err = fn ? account_get(dev, &account) : fail_null();

	if (err)
		return err;
	census_take(account, &census);
	for (const struct tally *t = census.tags; t->blocks && !err; t++)
		err = fn(tag_name(t->tag), t->bytes, t->blocks, data);
	return err;
}

static int leaks_report(struct account *account)
{
	struct census census;

	census_take(account, &census);
	if (!census.sum.blocks)
		return 0;
	error_set("%s still live %s, in %s block(s)", SIZE(census.sum.bytes),
		  memory_where(account->memory).s, COUNT(census.sum.blocks));
	log_message("%s", cumoor_error());
	for (const struct tally *t = census.tags; t->blocks; t++)
		log_message("  %s in %s block(s): %s", SIZE(t->bytes), COUNT(t->blocks),
			    t->tag ? tag_name(t->tag) : "(no tag)");
	for (const struct tally *t = census.places; t->blocks; t++)
		log_message("  %s in %s block(s) from %s", SIZE(t->bytes), COUNT(t->blocks),
			    place_name(t->place));
	return -EBUSY;
}

int cumoor_leaks_report(struct cumoor_device *dev)
{
	struct account *account;
	int err = account_get(dev, &account);

	return err ? err : leaks_report(account);
}

void leaks_report_all(void)
{
	for (int i = 0; settings.leaks && i < MAX_DEVICES; i++) {
		const struct cumoor_device *dev = device_if_known(i);

		if (dev && dev->account)
			leaks_report(dev->account);
	}
	if (settings.leaks && pinned_account)
		leaks_report(pinned_account);
}
