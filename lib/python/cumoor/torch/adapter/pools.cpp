// SPDX-License-Identifier: MIT
#include "pools.h"

#include "error.h"

namespace cumoor
{

std::shared_ptr<Pool> &Pools::open(PoolId id)
{
	if (!pools.count(id)) {
		auto pool = std::make_shared<Pool>();

		pool->id = id;
		check(cumoor_pool_create(dev, CUMOOR_POOL_MIXED, &pool->handle));
		pools[id] = std::move(pool);
	}
	return pools[id];
}

const std::shared_ptr<Pool> &Pools::existing(PoolId id)
{
	auto found = pools.find(id);

	TORCH_CHECK(found != pools.end(), "cumoor: device ", int(index), " has no memory pool (",
		    id.first, ", ", id.second, ")");
	return found->second;
}

void Pools::hold(PoolId id, bool sourced)
{
	std::lock_guard lock(mutex);
	Pool &pool = *open(id);

	pool.users++;
	if (sourced)
		pool.sourced = true;
}

bool Pools::release(PoolId id)
{
	std::lock_guard lock(mutex);
	Pool &pool = *existing(id);

	return !--pool.users && pool.sourced;
}

int Pools::users(PoolId id)
{
	std::lock_guard lock(mutex);
	return existing(id)->users;
}

std::shared_ptr<Pool> Pools::find(PoolId id)
{
	std::lock_guard lock(mutex);
	return existing(id);
}

/*
 * PyTorch does not always report a capture that failed. Its own thread can tell: that does not come
 * here between announcing a capture and beginning it.
 */
void Pools::end_captures(std::optional<PoolId> ended)
{
	for (size_t i = announced.size(); i--;) {
		Capture capture = announced[i];
		auto is_its = [&](const Route &route) {
			return route.for_capture && route.pool->id == capture.pool;
		};

		if ((capture.thread != std::this_thread::get_id() && capture.pool != ended) ||
		    streams.capture_of(capture.origin))
			continue;
		check(cumoor_capture_end(dev, capture.origin));
		announced.erase(announced.begin() + i);
		routes.erase(std::remove_if(routes.begin(), routes.end(), is_its), routes.end());
	}
	busy = !routes.empty() || !announced.empty();
}

void Pools::begin(PoolId id, Filter filter)
{
	CUDAStream current = c10::cuda::getCurrentCUDAStream(index);
	cudaStream_t origin = current.stream();
	/* Nothing else says that a capture is coming: only its filter refuses the stream until
	 * then. */
	bool for_capture = !filter(origin);
	std::lock_guard lock(mutex);

	end_captures();
	std::shared_ptr<Pool> &pool = open(id);
	streams.identify(origin, is_pooled(current, origin));
	/* The body of a conditional node begins inside a capture that is announced already. */
	if (for_capture && !streams.capture_of(origin)) {
		check(cumoor_capture_begin(dev, origin, pool->handle));
		announced.push_back({ id, origin, std::this_thread::get_id() });
	}
	routes.push_back({ pool, std::move(filter), for_capture, std::this_thread::get_id() });
	pool->users++;
	busy = true;
}

void Pools::end(PoolId id)
{
	std::lock_guard lock(mutex);
	auto chosen = routes.end();

	for (auto route = routes.begin(); route != routes.end(); ++route)
		if (route->pool->id == id &&
		    (chosen == routes.end() || route->thread == std::this_thread::get_id()))
			chosen = route;
	if (chosen != routes.end())
		routes.erase(chosen);
	end_captures(id);
}

/*
 * What a capture takes from cumoor must be its graph's, whatever other pool the thread has asked
 * for. A sourced pool's memory stays in place for as long as the program keeps the pool.
 */
std::shared_ptr<Pool> Pools::route_slowly(cudaStream_t stream)
{
	bool capturing = streams.capture_of(stream);
	std::lock_guard lock(mutex);

	end_captures();
	for (auto route = routes.rbegin(); route != routes.rend(); ++route)
		if ((route->for_capture == capturing || route->pool->sourced) &&
		    route->filter(stream))
			return route->pool;
	return nullptr;
}

bool Pools::collect()
{
	std::unique_lock lock(mutex);

	end_captures();
	for (auto entry = pools.begin(); entry != pools.end();) {
		bool unused = entry->second->users <= 0 && announced.empty();

		if (unused)
			check(cumoor_pool_destroy(entry->second->handle, CUMOOR_STREAM_ALL));
		entry = unused ? pools.erase(entry) : std::next(entry);
	}
	lock.unlock();
	int err = cumoor_sync(dev, CUMOOR_STREAM_ALL);
	if (err != -ENOTSUP)
		check(err);
	return !err;
}

} // namespace cumoor
