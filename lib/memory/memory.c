// SPDX-License-Identifier: MIT
#include "memory/memory.h"

#include "ledger/record.h"
#include "sys/limit.h"
#include "sys/observer.h"
#include "sys/process.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

#define MAX_PAGE (32 * MIB)
#define PAGES_IN_LIMIT 2048 /* at least, and under twice as many */

static struct memory all[MAX_DEVICES + 1];

void memory_set_limit(struct memory *memory, uint64_t limit)
{
	/*
	 * A page costs about the same to map whatever its size, but every edge of a live block can
	 * waste part of one. A power of two divides the limits that people set.
	 */
	uint64_t lowest = min_u64(limit, holding_limit(&memory->holding));
	size_t share = min_u64(max_u64(lowest / PAGES_IN_LIMIT, SMALL_PAGE), MAX_PAGE);

	assert_held(&memory->lock);
	memory->limit = limit;
	memory->page_size = memory->dev ? (size_t)1 << log2_floor(share) : SMALL_PAGE;
}

void memory_add(struct memory *memory, size_t bytes)
{
	struct outside *outside = &memory->outside;

	assert_held(&memory->lock);
	memory->reserved += bytes;
	memory->peak_reserved = max_u64(memory->peak_reserved, memory->reserved);
	outside->peak_joint = max_u64(outside->peak_joint,
				      memory->reserved + outside->reserved - outside->promised);
	if (bytes)
		record_held(!memory->dev, (int64_t)bytes);
}

void memory_subtract(struct memory *memory, size_t bytes)
{
	memory->reserved -= bytes;
	record_held(!memory->dev, -(int64_t)bytes);
	holding_uncharge(&memory->holding, bytes);
}

uint64_t memory_configured_limit(const struct cumoor_device *dev)
{
	uint64_t limit = dev ? dev->info.memory_bytes : topology_pinned_limit();

	if (dev && settings.device_limit)
		size_parse_limit(settings.device_limit, limit, &limit);
	return limit;
}

uint64_t memory_room(const struct memory *memory, uint64_t headroom)
{
	uint64_t room = excess(memory_pool_limit(memory), memory->reserved), available;
	struct cumoor_device *dev = memory->dev;

	room = min_u64(room, holding_bound(&memory->holding).room);
	if (room && dev && !dev->ops->available(dev->ctx, &available))
		return min_u64(room, excess(available, headroom));
	return room;
}

/* A program may still change the limit after its memory has first been counted. */
static int memory_configure(struct memory *memory, struct cumoor_device *dev)
{
	enum settings_use use = library_use();

	if (memory->configured_for == use)
		return 0;
	if (memory->configured_for == FOR_A_LOOK) {
		int err = holding_open(&memory->holding, dev ? &dev->info : NULL);

		if (err)
			return err;
		memory->dev = dev;
		list_init(&memory->regions);
		list_init(&memory->hooks);
		list_init(&memory->imports);
		list_init(&memory->outside.charges);
	}
	settings_lock();
	memory_set_limit(memory, memory_configured_limit(dev));
	memory->joint_limit = limit_is_set(!dev) ? memory->limit : UINT64_MAX;
	settings_unlock();
	memory->configured_for = use;
	return 0;
}

static struct memory *memory_of(const struct cumoor_device *dev)
{
	return &all[dev ? dev->index : MAX_DEVICES];
}

int memory_get_for_counting(struct cumoor_device *dev, struct memory **out)
{
	struct memory *memory = *out = memory_of(dev);
	int err;

	if (likely(memory->configured_for == library_use()))
		return 0;
	observer.memory_opened();
	mutex_lock(&memory->lock);
	err = memory_configure(memory, dev);
	mutex_unlock(&memory->lock);
	if (dev && !err)
		neighbours.join(dev);
	return err;
}

int memory_get(struct cumoor_device *dev, struct memory **memory)
{
	int err = library_start();

	*memory = memory_of(dev);
	return err ? err : memory_get_for_counting(dev, memory);
}

struct memory *memory_if_known(const struct cumoor_device *dev)
{
	return memory_of(dev)->configured_for == FOR_A_LOOK ? NULL : memory_of(dev);
}
