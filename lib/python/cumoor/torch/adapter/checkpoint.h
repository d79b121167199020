/* SPDX-License-Identifier: MIT */
/*
 * mode="reduce-overhead" replays graphs behind the allocator's back. Before it records another, it
 * has the pool put back as it was after the graph that ran last.
 */
#pragma once

#include "device.h"

namespace cumoor
{

std::shared_ptr<api::AllocatorState> checkpoint_take(Device &device, PoolId id);
api::CheckpointDelta checkpoint_restore(Device &device, const api::AllocatorState &state);

} // namespace cumoor
