// SPDX-License-Identifier: MIT
/* One pass of a trace on PyTorch's allocator, with no Python in the loop. See pool_peers.py. */

#include <c10/cuda/CUDACachingAllocator.h>
#include <chrono>
#include <cstdint>
#include <vector>

/*
 * Event i allocates sizes[i] bytes as block blocks[i], or frees that block if its size is negative.
 * Returns seconds, or -1 if memory ran out.
 */
extern "C" double replay(const int64_t *blocks, const int64_t *sizes, size_t count)
{
	std::vector<void *> live(count);
	auto start = std::chrono::steady_clock::now();

	try {
		for (size_t i = 0; i < count; i++) {
			void *&block = live[blocks[i]];

			if (sizes[i] >= 0) {
				block = c10::cuda::CUDACachingAllocator::raw_alloc(sizes[i]);
			} else {
				c10::cuda::CUDACachingAllocator::raw_delete(block);
				block = nullptr;
			}
		}
	} catch (const c10::OutOfMemoryError &) {
		for (void *block : live)
			c10::cuda::CUDACachingAllocator::raw_delete(block);
		return -1;
	}
	return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
