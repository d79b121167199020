// SPDX-License-Identifier: MIT
/* The resources are cuda::mr's, and Thrust allocates from them. A plain compiler builds this. */

#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#ifndef __CUDACC__
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif

#include <cstdio>
#include <cumoor/thrust.hpp>
#include <thrust/sort.h>

using cuda::mr::device_accessible;
using cuda::mr::host_accessible;

#if CCCL_VERSION >= 3001000
static_assert(cuda::mr::resource_with<cumoor::device_resource, device_accessible>);
static_assert(cuda::mr::resource_with<cumoor::pinned_resource, device_accessible, host_accessible>);
#else
static_assert(cuda::mr::async_resource_with<cumoor::device_resource, device_accessible>);
static_assert(
	cuda::mr::async_resource_with<cumoor::pinned_resource, device_accessible, host_accessible>);
#endif
static_assert(!cuda::has_property<cumoor::device_resource, host_accessible>);

static bool serves_through_a_reference(cumoor::device dev)
{
	cumoor::device_resource pool(dev);
	cumoor::stream s(dev);
#if CCCL_VERSION >= 3001000
	cuda::mr::resource_ref<device_accessible> any(pool);
	void *block = any.allocate(s.get(), 100, 512);
	bool counted = dev.stats().blocks == 1;

	any.deallocate(s.get(), block, 100, 512);
#else
	cuda::mr::async_resource_ref<device_accessible> any(pool);
	void *block = any.allocate_async(100, 512, s.get());
	bool counted = dev.stats().blocks == 1;

	any.deallocate_async(block, 100, 512, s.get());
#endif
	return counted && !dev.stats().blocks;
}

static bool vectors_come_from_the_pool(cumoor::device dev)
{
	cumoor::device_vector<int> first(3, 7), second;

	first.push_back(8);
	second = std::move(first);
	try {
		first.reserve(1ULL << 38);
	} catch (const std::bad_alloc &) {
		return second[0] == 7 && second[3] == 8 && dev.stats().blocks == 1;
	}
	return false;
}

static bool temporaries_come_from_the_pool(cumoor::device dev)
{
	cumoor::device_vector<char> letters(100);
	uint64_t before = dev.stats().allocations;
#ifdef __CUDACC__
	cumoor::stream s(dev);
	auto policy = cumoor::par_nosync(s);
#else
	auto policy = thrust::device(
		cumoor::detail::temporary_allocator{ cumoor::device_resource(dev), nullptr });
#endif

	letters[0] = 'a';
	thrust::stable_sort(policy, letters.begin(), letters.end());
	dev.sync(CUMOOR_STREAM_ALL);
	return letters[99] == 'a' && dev.stats().allocations > before;
}

int main()
{
	cumoor::device dev = cumoor::current_device();

	if (!serves_through_a_reference(dev) || !vectors_come_from_the_pool(dev) ||
	    !temporaries_come_from_the_pool(dev) || dev.stats().blocks)
		return 1;
	std::puts("all passed");
}
