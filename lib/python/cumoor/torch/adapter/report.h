/* SPDX-License-Identifier: MIT */
/* A device's memory, in the forms of memory_stats() and memory_snapshot(). */
#pragma once

#include "device.h"

namespace cumoor
{

api::DeviceStats report_stats(Device &device);

/* A segment is a run of mapped pages. PoolId() means those of every pool. */
void report_segments(Device &device, PoolId pool, std::vector<api::SegmentInfo> &segments);

} // namespace cumoor
