/* SPDX-License-Identifier: MIT */
/* The pages and regions that a device, or the pinned pools, have mapped. */
#pragma once

#include <map>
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

	/* Note that the pages under a block are @pool's, until they are unmapped. */
	void assign(const void *ptr, size_t size, PoolId pool);

	/* Neighbours of one pool are joined. In the order of their addresses. */
	std::vector<Run> runs();

	/* The page or region that holds @ptr, which is mapped. */
	Run holding(const void *ptr);

	/* How many there are, and the bytes that cumoor holds. */
	std::pair<Stat, Stat> stats();
	cumoor_stats pool_stats() const;
	void reset_peaks();
	void reset_totals();

private:
	static void changed(const cumoor_region *region, void *data);

	cumoor_device *const dev;
	const c10::DeviceIndex index;
	std::mutex mutex; /* taken with the pool locked, so never held across a call to cumoor */
	std::map<uintptr_t, Run> mapped;
	Stat count, bytes;
};

} // namespace cumoor
