// SPDX-License-Identifier: MIT
#include "memory/memory.h"

#include "sys/observer.h"
#include "sys/process.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

#define MAX_PAGE (32 * MIB)
#define PAGES_IN_LIMIT 2048 /* at least, and under twice as many */

void memory_set_limit(struct memory *memory, uint64_t limit)
{
	/*
	 * A page costs about the same to map whatever its size, but every edge of a live block can
	 * waste part of one. A power of two divides the limits that people set.
	 */
	size_t share = min_u64(max_u64(limit / PAGES_IN_LIMIT, SMALL_PAGE), MAX_PAGE);

	assert_held(&memory->lock);
	memory->limit = limit;
	memory->page_size = memory->dev ? (size_t)1 << log2_floor(share) : SMALL_PAGE;
}

void memory_charge(struct memory *memory, size_t bytes)
{
	assert_held(&memory->lock);
	memory->reserved += bytes;
	memory->peak_reserved = max_u64(memory->peak_reserved, memory->reserved);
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
	uint64_t room = excess(memory->limit, memory->reserved), available;
	struct cumoor_device *dev = memory->dev;

	if (room && dev && !dev->ops->available(dev->ctx, &available))
		return min_u64(room, excess(available, headroom));
	return room;
}

static void memory_init(struct memory *memory, struct cumoor_device *dev)
{
	memory->dev = dev;
	list_init(&memory->regions);
	list_init(&memory->hooks);
	list_init(&memory->imports);
	memory_set_limit(memory, memory_configured_limit(dev));
}

int memory_get(struct cumoor_device *dev, struct memory **memory)
{
	static struct memory all[MAX_DEVICES + 1];
	static atomic_bool ready[MAX_DEVICES + 1];
	int index = dev ? dev->index : MAX_DEVICES, err = dev ? process_check() : library_start();

	*memory = &all[index];
	if (err || ready[index])
		return err;
	observer.memory_opened();
	mutex_lock(&all[index].lock);
	if (!ready[index])
		memory_init(*memory, dev);
	ready[index] = true;
	mutex_unlock(&all[index].lock);
	return 0;
}
