/* SPDX-License-Identifier: MIT */
/* A device's live blocks, and PyTorch's statistics of them. It never calls cumoor. */
#pragma once

#include <c10/util/flat_hash_map.h>

#include <map>
#include <mutex>

#include "block.h"

namespace cumoor
{

class Ledger
{
public:
	void add(void *ptr, Block &&block)
	{
		std::lock_guard lock(mutex);

		count(block, [](Stat &stat, size_t amount) { stat.increase(amount); });
		blocks.emplace(ptr, std::move(block));
	}

	/* False if @ptr is no block's start. */
	bool take(void *ptr, Block &block)
	{
		std::lock_guard lock(mutex);
		auto found = blocks.find(ptr);

		if (found == blocks.end())
			return false;
		block = std::move(found->second);
		blocks.erase(found);
		count(block, [](Stat &stat, size_t amount) { stat.decrease(amount); });
		return true;
	}

	template <class Visit> bool with(void *ptr, Visit visit)
	{
		std::lock_guard lock(mutex);
		auto found = blocks.find(ptr);

		if (found != blocks.end())
			visit(found->second);
		return found != blocks.end();
	}

	/* A copy, in the order of addresses. PoolId() means those of every pool. */
	std::map<void *, Block> list(PoolId pool)
	{
		std::lock_guard lock(mutex);
		std::map<void *, Block> copy;

		for (const auto &entry : blocks)
			if (pool == PoolId() || entry.second.pool_id() == pool)
				copy.insert(entry);
		return copy;
	}

	template <class Visit> auto with_stats(Visit visit)
	{
		std::lock_guard lock(mutex);
		return visit(stats);
	}

	api::DeviceStats read_stats()
	{
		return with_stats([](const api::DeviceStats &all) { return all; });
	}

	void reset(void (Stat::*how)())
	{
		std::lock_guard lock(mutex);

		for (auto *array :
		     { &stats.allocation, &stats.allocated_bytes, &stats.requested_bytes })
			for (Stat &stat : *array)
				(stat.*how)();
	}

private:
	template <class Change> void count(const Block &block, Change change)
	{
		using Type = c10::CachingAllocator::StatType;
		Type own = block.size() > LARGEST_SMALL ? Type::LARGE_POOL : Type::SMALL_POOL;

		for (size_t type : { size_t(Type::AGGREGATE), size_t(own) }) {
			change(stats.allocation[type], 1);
			change(stats.allocated_bytes[type], block.size());
			change(stats.requested_bytes[type], block.requested);
		}
	}

	std::mutex mutex;
	ska::flat_hash_map<void *, Block> blocks;
	api::DeviceStats stats;
};

} // namespace cumoor
