// SPDX-License-Identifier: MIT
/* Tells a function of each new segment of PyTorch's allocator, as NCCL has itself told. */

#include <c10/cuda/CUDACachingAllocator.h>

extern "C" __attribute__((visibility("default"))) void track_segments(void (*fn)())
{
	using c10::CachingDeviceAllocator::TraceEntry;

	c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([fn](const TraceEntry &entry) {
		if (entry.action_ == TraceEntry::SEGMENT_ALLOC)
			fn();
	});
}
