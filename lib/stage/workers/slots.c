// SPDX-License-Identifier: MIT
#include "stage/workers/slots.h"

#include <sys/mman.h>

#include "memory/hostmem.h"
#include "stage/pieces.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

/* For all devices together. Each takes at most five eighths of what the others have left. */
#define BUDGET (256 * MIB)
#define LARGE_SLOT (4 * MIB)
#define SMALL_SLOT MIB
#define SMALLEST_SLOT (256 * KIB) /* where pinned memory is short */

/* A worker fills one slot while another drains. Few workers need more, to keep a disk busy. */
#define WANTED_SLOTS 16

/* This many fill half of a link, and their slots are quick to pin. */
#define FIRST_WORKERS 4

/*
 * Up to this many workers are each as fast as their own core, and non-temporal stores suit that
 * best. More are as fast as main memory, which those stores cross three times for each byte.
 */
#define NONTEMPORAL_WORKERS 4

/* Other programs use the level 3 cache too, so even a large one keeps no more of the slots. */
#define MOST_CACHED (64 * MIB)

/* Another thread may take the room that was made before the slots do. */
#define ROOM_ATTEMPTS 100

static _Atomic size_t spent;

static size_t block_bytes(const struct slot_block *block, unsigned int each)
{
	return (size_t)block->workers * each * (block->size + BATCH_TABLE) + DIRECT_ALIGN;
}

static bool block_shrink(struct slot_block *block)
{
	if (block->size > SMALLEST_SLOT)
		block->size = max_u64(round_down(block->size / 2, DIRECT_ALIGN), SMALLEST_SLOT);
	else if (block->workers > 1)
		block->workers /= 2;
	else
		return false;
	return true;
}

static int slots_memory_get(struct cumoor_device *dev, size_t size, void **memory)
{
	if (dev)
		return pinned_try_alloc(dev, "staging", size, memory);
	*memory = aligned_alloc(HOSTMEM_UNIT, round_up(size, HOSTMEM_UNIT));
	if (!*memory)
		return fail_no_memory();
	madvise(*memory, size, MADV_HUGEPAGE);
	return 0;
}

static void warn_short(size_t has, size_t wanted)
{
	warn_once("pinned memory is short: staging has %s, not %s, and may be slower", SIZE(has),
		  SIZE(wanted));
}

/* Get @block's memory, or less. */
static int block_allocate(struct slot_block *block, unsigned int each, struct cumoor_device *dev)
{
	void *memory;
	int err;

	do
		err = slots_memory_get(dev, block_bytes(block, each), &memory);
	while ((err == -ENOMEM || err == -EDQUOT) && block_shrink(block));
	block->memory = err ? NULL : memory;
	return err;
}

/*
 * Both blocks wait for every worker's last copy, and so come free together. If the large one came
 * first, the next small one would be cut from it, and the pool would pin another large one.
 */
static void block_free(const struct slots *slots, const struct slot_block *block)
{
	if (!block->memory)
		return;
	for (unsigned int i = 0; i < slots->workers; i++)
		if (!fence_passed(slots->last[i]) && use_until(block->memory, slots->last[i]))
			fence_wait(slots->last[i]);
	if (slots->pinned)
		cumoor_pinned_free(block->memory);
	else
		free(block->memory);
}

void slots_pin_rest(struct slots *slots, struct cumoor_device *dev)
{
	size_t has = block_bytes(&slots->first, slots->each);

	if (!block_allocate(&slots->rest, slots->each, dev)) {
		has += block_bytes(&slots->rest, slots->each);
		slots->equipped += slots->rest.workers;
	}
	slots->rest_was_pinned = true;
	if (has < slots->bytes)
		warn_short(has, slots->bytes);
}

/*
 * Large slots hide a copy's fixed cost. Non-temporal stores fill them at one speed whatever their
 * size, but other stores, and pread(), slow down once they outgrow the cache.
 */
static size_t slot_size(unsigned int count, enum stores stores)
{
	static _Atomic uint64_t cache = UINT64_MAX;
	size_t size = LARGE_SLOT;

	if (settings.io_slot)
		return round_down(settings.io_slot, DIRECT_ALIGN);
	if (stores == STORES_NONTEMPORAL)
		return size;
	if (cache == UINT64_MAX)
		cache = topology_cache();
	while (cache && size > SMALL_SLOT && size * count > min_u64(cache / 2, MOST_CACHED))
		size /= 2;
	return size;
}

/* Decide on the slots of up to @workers within the budget, and divide them between the blocks. */
static void slots_plan(struct slots *slots, unsigned int workers)
{
	struct slot_block all = { .workers = workers };

	for (slots->each = 2; slots->each < MAX_SLOTS && slots->each * workers < WANTED_SLOTS;)
		slots->each++;
	slots->stores = slots->pinned && settings.io_map && workers <= NONTEMPORAL_WORKERS
				? STORES_NONTEMPORAL
				: STORES_CACHED;
	all.size = slot_size(slots->each * workers, slots->stores);
	while (block_bytes(&all, slots->each) > excess(BUDGET, spent) / 8 * 5 && block_shrink(&all))
		;
	slots->size = all.size;
	slots->workers = all.workers;
	slots->first = slots->rest = all;
	if (slots->pinned)
		slots->first.workers = min_u64(all.workers, FIRST_WORKERS);
	slots->rest.workers -= slots->first.workers;
	slots->bytes = block_bytes(&all, slots->each) + (slots->rest.workers ? DIRECT_ALIGN : 0);
}

static int slots_set_up(struct slots *slots, struct cumoor_device *dev, unsigned int workers)
{
	size_t wanted;
	int err;

	assert_held(&slots->lock);
	/* With their last copies over, the pool has the old blocks to give again. */
	for (unsigned int i = 0; i < workers; i++)
		fence_wait(slots->last[i]);
	slots->pinned = dev;
	slots_plan(slots, workers);
	wanted = block_bytes(&slots->first, slots->each);
	err = block_allocate(&slots->first, slots->each, dev);
	if (err)
		return err;
	spent += slots->pinned ? slots->bytes : 0;
	slots->equipped = slots->first.workers;
	slots->rest_is_due = slots->rest.workers && !slots->rest_was_pinned;
	if (slots->rest.workers && !slots->rest_is_due)
		slots_pin_rest(slots, dev);
	else if (block_bytes(&slots->first, slots->each) < wanted)
		warn_short(block_bytes(&slots->first, slots->each), slots->bytes);
	return 0;
}

static int try_acquire(struct slots *slots, struct cumoor_device *dev, unsigned int workers)
{
	int err;

	mutex_lock(&slots->lock);
	err = slots->clients ? 0 : slots_set_up(slots, dev, workers);
	slots->clients += !err;
	mutex_unlock(&slots->lock);
	return err;
}

/* With no lock held, let eviction and the pressure callback make room for the smallest slots. */
static int make_room(struct cumoor_device *dev)
{
	void *least;
	int err = cumoor_pinned_alloc_near(
		dev, MAX_SLOTS * (SMALLEST_SLOT + BATCH_TABLE) + DIRECT_ALIGN, &least);

	if (!err)
		cumoor_pinned_free(least);
	return err;
}

int slots_acquire(struct slots *slots, struct cumoor_device *dev, unsigned int workers)
{
	for (int attempts = ROOM_ATTEMPTS;; attempts--) {
		int err = try_acquire(slots, dev, workers);

		if (!dev || (err != -ENOMEM && err != -EDQUOT))
			return err;
		if (attempts)
			err = make_room(dev);
		if (err)
			return fail_within(err, "cannot stage the transfer");
	}
}

void slots_release(struct slots *slots)
{
	mutex_lock(&slots->lock);
	if (!--slots->clients) {
		block_free(slots, &slots->first);
		block_free(slots, &slots->rest);
		spent -= slots->pinned ? slots->bytes : 0;
	}
	mutex_unlock(&slots->lock);
}

size_t slots_assign(const struct slots *slots, unsigned int worker, unsigned int index,
		    struct batch *batch)
{
	bool in_first = worker < slots->first.workers;
	const struct slot_block *block = in_first ? &slots->first : &slots->rest;
	char *base = (char *)round_up((uintptr_t)block->memory, DIRECT_ALIGN);
	size_t count = (size_t)block->workers * slots->each;
	size_t slot = (in_first ? worker : worker - slots->first.workers) * slots->each + index;

	batch->memory = base + slot * block->size;
	batch->stores = slots->stores;
	batch->pieces = (struct cumoor_piece *)(base + count * block->size + slot * BATCH_TABLE);
	return block->size;
}
