/* SPDX-License-Identifier: MIT */
/* Thrust's vectors and temporaries from the pool of the thread's current CUDA device. */
#ifndef CUMOOR_THRUST_HPP
#define CUMOOR_THRUST_HPP

#include <cstring>
#include <thrust/device_malloc_allocator.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>

#include "resource.hpp"

namespace cumoor
{

/* That of cudaSetDevice(). Where Thrust runs on the CPU, it is the host platform's first. */
inline device current_device()
{
	constexpr bool on_gpu = THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA;
	/* It is asked for every allocation, and neither the platform nor its devices change. */
	static const struct cumoor_system_info system = system_info();
	thread_local std::pair<int, cumoor_device *> last(-1, nullptr);
	int ordinal = 0;

	if (on_gpu == !std::strcmp(system.platform, "host"))
		throw error(ENODEV, std::string("Thrust was built for the ") +
					    (on_gpu ? "GPU" : "CPU") +
					    ", but cumoor's platform is " + system.platform);
#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
	if (cudaError_t status = cudaGetDevice(&ordinal))
		throw error(ENODEV, std::string("cudaGetDevice: ") + cudaGetErrorString(status));
#endif
	for (int i = 0; i < system.devices && last.first != ordinal; i++)
		if (device_info(i).ordinal == ordinal)
			last = { ordinal, device(i).get() };
	if (last.first != ordinal)
		throw error(ENODEV, "CUDA device " + std::to_string(ordinal) +
					    " is not among cumoor's: see CUMOOR_DEVICES");
	return last.second;
}

/*
 * In place of Thrust's own allocator, and like that good for any stream. It cannot be ordered on
 * one, because a vector fills and copies its elements on the default stream.
 */
template <class T>
struct device_allocator : thrust::device_malloc_allocator<T> {
	template <class U>
	struct rebind {
		using other = device_allocator<U>;
	};

	device_allocator() = default;

	template <class U>
	device_allocator(const device_allocator<U> &) noexcept
	{
	}

	thrust::device_ptr<T> allocate(size_t count)
	{
		device_resource pool(current_device());

		return thrust::device_ptr<T>(static_cast<T *>(
			pool.allocate_sync(detail::bytes_of<T>(count), alignof(T))));
	}

	/* Another device may be current by now. */
	void deallocate(thrust::device_ptr<T> ptr, size_t) noexcept
	{
		cumoor_block block = {};

		block.struct_size = sizeof(block);
		if (ptr.get() && !cumoor_block_find(ptr.get(), &block))
			device_resource(block.dev).deallocate_sync(block.ptr, block.size);
	}
};

template <class T>
using device_vector = thrust::device_vector<T, device_allocator<T>>;

namespace detail
{

struct temporary_allocator {
	using value_type = char;

	device_resource pool;
	cumoor_stream s;

	char *allocate(size_t bytes) { return static_cast<char *>(pool.allocate(s, bytes)); }
	void deallocate(char *ptr, size_t bytes) noexcept { pool.deallocate(s, ptr, bytes); }
};

} // namespace detail

#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
/* thrust::cuda::par.on(@s), with its temporaries allocated and freed in order on @s. */
inline auto par(cumoor_stream s = nullptr)
{
	return thrust::cuda::par(
		       detail::temporary_allocator{ device_resource(current_device()), s })
		.on(s);
}

inline auto par_nosync(cumoor_stream s = nullptr)
{
	return thrust::cuda::par_nosync(
		       detail::temporary_allocator{ device_resource(current_device()), s })
		.on(s);
}
#endif

} // namespace cumoor

#endif
