/* SPDX-License-Identifier: MIT */
/* PyTorch's private pools as sub-pools: which allocations go to them, and announcing captures. */
#pragma once

#include <functional>
#include <map>
#include <thread>

#include "streams.h"

namespace cumoor
{

class Pools
{
public:
	using Filter = std::function<bool(cudaStream_t)>;

	Pools(c10::DeviceIndex index, cumoor_device *dev, Streams &streams)
	    : index(index), dev(dev), streams(streams)
	{
	}

	void hold(PoolId id, bool sourced);

	/* True if that was the last user of a sourced pool. */
	bool release(PoolId id);
	int users(PoolId id);
	std::shared_ptr<Pool> find(PoolId id);

	/* Hold the pool, and send it the allocations that pass @filter. */
	void begin(PoolId id, Filter filter);
	void end(PoolId id);

	/* Null for the main pool. */
	std::shared_ptr<Pool> route(cudaStream_t stream)
	{
		return C10_UNLIKELY(busy) ? route_slowly(stream) : nullptr;
	}

	bool captures(cudaStream_t stream) const
	{
		return C10_UNLIKELY(busy) && streams.capture_of(stream);
	}

	/*
	 * Destroy the pools that have no users, and wait for the device: a graph may be replayed on
	 * any stream. False in a capture, when nothing goes back.
	 */
	bool collect();

private:
	struct Route {
		std::shared_ptr<Pool> pool;
		Filter filter;
		bool for_capture;
		std::thread::id thread;
	};

	struct Capture {
		PoolId pool;
		cudaStream_t origin;
		std::thread::id thread;
	};

	std::shared_ptr<Pool> route_slowly(cudaStream_t stream);

	/* These need the mutex. */
	std::shared_ptr<Pool> &open(PoolId id);
	const std::shared_ptr<Pool> &existing(PoolId id);
	void end_captures(std::optional<PoolId> ended = std::nullopt);

	const c10::DeviceIndex index;
	cumoor_device *const dev;
	Streams &streams;
	std::atomic<bool> busy{ false }; /* there are routes or captures */
	std::mutex mutex;
	std::map<PoolId, std::shared_ptr<Pool>> pools;
	std::vector<Route> routes;
	std::vector<Capture> announced;
};

} // namespace cumoor
