// SPDX-License-Identifier: MIT
#include "report.h"

namespace cumoor
{

/* The peaks may have come at different times, so their sum is an upper bound. */
static void add(Stat &sum, const Stat &more)
{
	sum.current += more.current;
	sum.peak += more.peak;
	sum.allocated += more.allocated;
	sum.freed += more.freed;
}

api::DeviceStats report_stats(Device &device)
{
	using Type = c10::CachingAllocator::StatType;
	auto [pages, held] = device.pages.stats();
	auto [segments, sourced] = device.segments.stats();
	api::DeviceStats stats = device.ledger.read_stats();

	add(pages, segments);
	add(held, sourced);
	stats.active = stats.allocation;
	stats.active_bytes = stats.allocated_bytes;
	/* Pages move between small and large blocks, so they are not told apart. */
	for (size_t type : { size_t(Type::AGGREGATE), size_t(Type::LARGE_POOL) }) {
		stats.segment[type] = pages;
		stats.reserved_bytes[type] = held;
	}
	stats.num_device_alloc = pages.allocated;
	stats.num_device_free = pages.freed;
	stats.max_split_size = -1;
	return stats;
}

static void add_gap(api::SegmentInfo &segment, size_t size)
{
	if (size)
		segment.blocks.emplace_back().size = size;
}

static void add_live(api::SegmentInfo &segment, const Block &block)
{
	api::BlockInfo &info = segment.blocks.emplace_back();

	info.size = block.size();
	info.requested_size = block.requested;
	info.allocated = info.active = true;
	info.context_when_allocated = block.context;
	segment.allocated_size += info.size;
	segment.active_size += info.size;
	segment.requested_size += block.requested;
	segment.stream = block.stream.handle;
}

/* Other threads go on between the two lists, so a block that is not inside a run is left out. */
void report_segments(Device &device, PoolId pool, std::vector<api::SegmentInfo> &segments)
{
	std::map<void *, Block> live = device.ledger.list(pool);

	for (const Pages::Run &run : device.pages.runs()) {
		uintptr_t at = run.start, end = run.start + run.size;

		if (pool != PoolId() && run.pool != pool)
			continue;
		api::SegmentInfo &segment = segments.emplace_back();
		segment.device = device.index;
		segment.address = run.start;
		segment.total_size = run.size;
		segment.is_large = segment.is_expandable = true;
		segment.owner_private_pool_id = run.pool;
		for (auto entry = live.lower_bound(reinterpret_cast<void *>(at));
		     entry != live.end() && uintptr_t(entry->first) + entry->second.size() <= end;
		     ++entry) {
			add_gap(segment, uintptr_t(entry->first) - at);
			add_live(segment, entry->second);
			at = uintptr_t(entry->first) + entry->second.size();
		}
		add_gap(segment, end - at);
	}
	device.sourced.report(pool, segments);
}

} // namespace cumoor
