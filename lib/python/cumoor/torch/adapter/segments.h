/* SPDX-License-Identifier: MIT */
/* The segments that a program's own allocators have given: counting and bounding them. */
#pragma once

#include <map>
#include <mutex>

#include "block.h"

namespace cumoor
{

class Segments
{
public:
	Segments(c10::DeviceIndex index, cumoor_device *dev) : index(index), dev(dev)
	{
	}

	/* Null if @source has no memory or a limit leaves no room. Calls must not overlap. */
	void *take(api::CUDAAllocator &source, PoolId pool, size_t size);
	void give_back(api::CUDAAllocator &source, PoolId pool, void *ptr, size_t size);

	/* Why this thread's last take() failed. */
	static const std::string &refusal()
	{
		return why;
	}

	/* Bound the pool to @pool_bytes, and it and the segments together to @joint_bytes. */
	void set_limits(uint64_t pool_bytes, uint64_t joint_bytes);

	/* How many there are, and their bytes. */
	std::pair<Stat, Stat> stats();
	void reset(void (Stat::*how)());

private:
	void *ask(api::CUDAAllocator &source, size_t size);

	/* These need the mutex. */
	bool admit(void *ptr, size_t size);
	bool leave_pool_room_beside(uint64_t held);

	static inline thread_local std::string why;

	const c10::DeviceIndex index;
	cumoor_device *const dev;
	std::mutex mutex; /* never held while a source runs */
	std::map<void *, cumoor_charge *> counted;
	uint64_t pool_limit = UINT64_MAX, joint_limit = UINT64_MAX;
	Stat count, bytes;
};

} // namespace cumoor
