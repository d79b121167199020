// SPDX-License-Identifier: MIT
#include "pool_state.h"

#include "error.h"

namespace cumoor
{

struct PoolState : api::AllocatorState {
	PoolId pool;
	std::map<void *, Block> live;
};

std::shared_ptr<api::AllocatorState> pool_state_save(Device &device, PoolId id)
{
	auto state = std::make_shared<PoolState>();

	if (device.pools.find(id)->sourced)
		left_out("checkpoints of a MemPool with an allocator of its own",
			 "Give the graphs a pool from graph_pool_handle().");
	state->pool = id;
	state->live = device.ledger.list(id);
	return state;
}

api::CheckpointDelta pool_state_restore(Device &device, const api::AllocatorState &saved_state)
{
	const auto &state = dynamic_cast<const PoolState &>(saved_state);
	api::CheckpointDelta delta;

	/* With the device idle, any stream will do for the frees. */
	TORCH_CHECK(device.pools.collect(),
		    "cumoor cannot restore a memory pool while a graph is being captured");
	std::shared_ptr<Pool> pool = device.pools.find(state.pool);
	for (auto &[ptr, block] : device.ledger.list(pool->id)) {
		if (device.dismiss(ptr, block))
			check(cumoor_free(device.dev, ptr, nullptr));
		delta.ptrs_freed.push_back(ptr);
	}
	for (const auto &[ptr, saved] : state.live) {
		Block block;

		block.requested = saved.requested;
		block.stream = saved.stream;
		block.pool = pool;
		check(cumoor_pool_restore(pool->handle, ptr, block.size(),
					  block.stream.lent ? nullptr : block.stream.handle));
		device.admit(ptr, std::move(block));
		delta.dataptrs_allocd.push_back(as_data(ptr, device.index));
	}
	return delta;
}

} // namespace cumoor
