// SPDX-License-Identifier: MIT
#include "pages.h"

#include "error.h"
#include "history.h"

namespace cumoor
{

Pages::Pages(cumoor_device *dev, c10::DeviceIndex index) : dev(dev), index(index)
{
	check(cumoor_hook_add(dev, changed, this));
}

PoolId Pages::owner_of(uintptr_t start)
{
	auto owner = owners.find(start);

	if (owner == owners.end())
		return {};
	if (std::shared_ptr<Pool> pool = owner->second.lock())
		return pool->id;
	owners.erase(owner);
	return {};
}

/* Any page may be missing, since the process can be suspended at any time. */
std::map<uintptr_t, Pages::Run>::iterator Pages::first_from(uintptr_t at)
{
	auto page = mapped.upper_bound(at);

	if (page != mapped.begin() && at - std::prev(page)->first < std::prev(page)->second.size)
		--page;
	return page;
}

void Pages::changed(const cumoor_region *region, void *data)
{
	Pages &pages = *static_cast<Pages *>(data);
	auto start = reinterpret_cast<uintptr_t>(region->ptr);
	std::lock_guard lock(pages.mutex);

	if (region->mapped) {
		pages.mapped[start] = { start, region->size, pages.owner_of(start) };
		pages.count.increase(1);
		pages.bytes.increase(region->size);
	} else {
		pages.mapped.erase(start);
		pages.count.decrease(1);
		pages.bytes.decrease(region->size);
	}
	if (pages.dev)
		history.note(region->mapped ? History::Action::SEGMENT_MAP
					    : History::Action::SEGMENT_UNMAP,
			     pages.index, region->ptr, region->size);
}

void Pages::assign(const void *ptr, size_t size, const std::shared_ptr<Pool> &pool)
{
	auto start = reinterpret_cast<uintptr_t>(ptr);
	std::lock_guard lock(mutex);

	for (auto page = first_from(start); page != mapped.end() && page->first < start + size;
	     ++page) {
		page->second.pool = pool->id;
		owners[page->first] = pool;
	}
}

std::vector<Pages::Run> Pages::runs()
{
	std::lock_guard lock(mutex);
	std::vector<Run> joined;

	for (const auto &[start, page] : mapped) {
		if (!joined.empty() && joined.back().start + joined.back().size == start &&
		    joined.back().pool == page.pool)
			joined.back().size += page.size;
		else
			joined.push_back(page);
	}
	return joined;
}

Pages::Run Pages::holding(const void *ptr)
{
	auto at = reinterpret_cast<uintptr_t>(ptr);
	std::lock_guard lock(mutex);
	auto page = first_from(at);

	return page != mapped.end() && page->first <= at ? page->second : Run{};
}

cumoor_stats Pages::pool_stats() const
{
	cumoor_stats stats = {};

	stats.struct_size = sizeof(stats);
	check(cumoor_stats_get(dev, &stats));
	return stats;
}

/* A page that moves is mapped twice for a while, so only cumoor knows what is held. */
std::pair<Stat, Stat> Pages::stats()
{
	cumoor_stats pool = pool_stats();
	std::lock_guard lock(mutex);
	Stat held = bytes;

	held.current = pool.reserved_bytes;
	held.peak = pool.peak_reserved_bytes;
	return { count, held };
}

void Pages::reset_peaks()
{
	check(cumoor_peaks_reset(dev));
	std::lock_guard lock(mutex);
	count.reset_peak();
}

void Pages::reset_totals()
{
	std::lock_guard lock(mutex);
	count.reset_accumulated();
	bytes.reset_accumulated();
}

} // namespace cumoor
