/* SPDX-License-Identifier: MIT */
/* The pages and regions that a device, or the pinned pools, have mapped. */
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "block.h"

namespace cumoor
{

class Pages
{
public:
	struct Run {
		uintptr_t start;
		size_t size;
		PoolId pool;
	};

	/* A null @dev means pinned memory. It must never be destroyed. */
	Pages(cumoor_device *dev, c10::DeviceIndex index);

	/* Note that the pages under a block are @pool's, also after they have been suspended. */
	void assign(const void *ptr, size_t size, const std::shared_ptr<Pool> &pool);

	/* Neighbours of one pool are joined. In the order of their addresses. */
	std::vector<Run> runs();

	/* The page or region that holds @ptr; an empty one if that is not mapped. */
	Run holding(const void *ptr);

	/* How many there are, and the bytes that cumoor holds. */
	std::pair<Stat, Stat> stats();
	cumoor_stats pool_stats() const;
	void reset_peaks();
	void reset_totals();

private:
	static void changed(const cumoor_region *region, void *data);
	PoolId owner_of(uintptr_t start);
	std::map<uintptr_t, Run>::iterator first_from(uintptr_t at);

	cumoor_device *const dev;
	const c10::DeviceIndex index;
	std::mutex mutex; /* taken with the pool locked, so never held across a call to cumoor */
	std::map<uintptr_t, Run> mapped;
	std::map<uintptr_t, std::weak_ptr<Pool>> owners; /* a pool keeps its addresses */
	Stat count, bytes;
};

} // namespace cumoor
