/* SPDX-License-Identifier: MIT */
/* The pools as memory resources of cuda::mr. Copies of a resource are equal, and own nothing. */
#ifndef CUMOOR_RESOURCE_HPP
#define CUMOOR_RESOURCE_HPP

#include <map>
#include <mutex>
#include <type_traits>
#include <utility>

#include "device.hpp"

/* Before CCCL 3.1, cuda::mr exists only for programs that ask for it. */
#if __has_include(<cuda/memory_resource>) && __has_include(<cuda_runtime_api.h>)
#include <cuda/std/version>
#if CCCL_VERSION >= 3001000 || defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#include <cuda/memory_resource>
#define CUMOOR_HAS_CUDA_MR 1
#endif
#endif

namespace cumoor
{
namespace detail
{

inline constexpr size_t block_alignment = 256;

/* A cudaStream_t, or whatever has one to get(), such as a cuda::stream_ref. */
struct any_stream {
	cumoor_stream handle;

	any_stream(cumoor_stream s) noexcept : handle(s) {}

	template <class S, class = std::enable_if_t<std::is_same_v<
				   decltype(std::declval<const S &>().get()), cumoor_stream>>>
	any_stream(const S &s) noexcept : handle(s.get())
	{
	}
};

/* A stream with no work of its own, so that to wait for it is to wait only for a block. */
inline cumoor_stream quiet_stream(device dev)
{
	/* Never destroyed, since the destructors of other statics may allocate. */
	static auto &streams = *new std::map<cumoor_device *, stream>;
	static std::mutex lock;
	std::lock_guard<std::mutex> held(lock);

	return streams.try_emplace(dev.get(), dev).first->second;
}

struct device_memory {
	static int allocate(device dev, size_t bytes, cumoor_stream s, void **ptr)
	{
		return cumoor_alloc(dev.get(), bytes, s, ptr);
	}

	/* A block's last owner may still be at work, and only the allocating stream knows. */
	static int allocate_sync(device dev, size_t bytes, void **ptr)
	{
		cumoor_stream quiet = quiet_stream(dev);
		int err = allocate(dev, bytes, quiet, ptr);

		if (err)
			return err;
		try {
			dev.sync(quiet);
		} catch (...) {
			release(dev, *ptr, quiet);
			throw;
		}
		return 0;
	}

	static void release(device dev, void *ptr, cumoor_stream s) noexcept
	{
		cumoor_free(dev.get(), ptr, s);
	}
};

/* A pinned block is handed out only when nothing uses it any more. */
struct pinned_memory {
	static int allocate(device dev, size_t bytes, cumoor_stream, void **ptr)
	{
		return allocate_sync(dev, bytes, ptr);
	}

	static int allocate_sync(device dev, size_t bytes, void **ptr)
	{
		return cumoor_pinned_alloc_near(dev.get(), bytes, ptr);
	}

	/* If the pool cannot be told who uses the block, it must not have it back. */
	static void release(device dev, void *ptr, cumoor_stream s) noexcept
	{
		if (!cumoor_use(dev.get(), ptr, s))
			cumoor_pinned_free(ptr);
	}
};

template <class Memory>
class resource
{
public:
	explicit resource(device dev) noexcept : dev_(dev) {}

	/* For work on @s from now on. No bytes give nullptr. The alignment is any power of two. */
	void *allocate(any_stream s, size_t bytes, size_t alignment = block_alignment) const
	{
		size_t size = padded(bytes, alignment);
		void *block = nullptr;

		if (size)
			check_allocation(Memory::allocate(dev_, size, s.handle, &block));
		return aligned(block, alignment);
	}

	/* For any stream, as from cudaMalloc(). */
	void *allocate_sync(size_t bytes, size_t alignment = block_alignment) const
	{
		size_t size = padded(bytes, alignment);
		void *block = nullptr;

		if (size)
			check_allocation(Memory::allocate_sync(dev_, size, &block));
		return aligned(block, alignment);
	}

	/* The memory is reused after the work on @s. */
	void deallocate(any_stream s, void *ptr, size_t,
			size_t alignment = block_alignment) const noexcept
	{
		cumoor_block block = {};

		block.struct_size = sizeof(block);
		if (ptr && alignment > block_alignment && !cumoor_block_find(ptr, &block))
			ptr = block.ptr;
		if (ptr)
			Memory::release(dev_, ptr, s.handle);
	}

	/* It is reused after the work on all of the device's streams. The host does not wait. */
	void deallocate_sync(void *ptr, size_t bytes,
			     size_t alignment = block_alignment) const noexcept
	{
		deallocate(CUMOOR_STREAM_ALL, ptr, bytes, alignment);
	}

	/* The same four, as CCCL calls them before its release 3.1. */
	void *allocate_async(size_t bytes, size_t alignment, any_stream s) const
	{
		return allocate(s, bytes, alignment);
	}

	void *allocate(size_t bytes, size_t alignment = block_alignment) const
	{
		return allocate_sync(bytes, alignment);
	}

	void deallocate_async(void *ptr, size_t bytes, size_t alignment,
			      any_stream s) const noexcept
	{
		deallocate(s, ptr, bytes, alignment);
	}

	void deallocate(void *ptr, size_t bytes, size_t alignment = block_alignment) const noexcept
	{
		deallocate_sync(ptr, bytes, alignment);
	}

	bool operator==(const resource &other) const noexcept { return dev_ == other.dev_; }
	bool operator!=(const resource &other) const noexcept { return dev_ != other.dev_; }

private:
	static size_t padded(size_t bytes, size_t alignment)
	{
		size_t padding = alignment > block_alignment ? alignment - block_alignment : 0;

		if (!alignment || alignment & (alignment - 1))
			throw error(EINVAL, "an alignment of " + std::to_string(alignment) +
						    " is not a power of two");
		if (bytes > SIZE_MAX - padding)
			throw out_of_memory(ENOMEM,
					    std::to_string(bytes) +
						    " bytes are more than any memory holds");
		return bytes ? bytes + padding : 0;
	}

	static void *aligned(void *block, size_t alignment) noexcept
	{
		return static_cast<char *>(block) +
		       (-reinterpret_cast<uintptr_t>(block) & (alignment - 1));
	}

	device dev_;
};

} // namespace detail

class device_resource : public detail::resource<detail::device_memory>
{
public:
	using resource::resource;

#ifdef CUMOOR_HAS_CUDA_MR
	friend constexpr void get_property(const device_resource &,
					   cuda::mr::device_accessible) noexcept
	{
	}
#if CCCL_VERSION >= 3002000
	using default_queries = cuda::mr::properties_list<cuda::mr::device_accessible>;
#endif
#endif
};

/* Pinned memory of the NUMA node that is nearest to the device. */
class pinned_resource : public detail::resource<detail::pinned_memory>
{
public:
	using resource::resource;

#ifdef CUMOOR_HAS_CUDA_MR
	friend constexpr void get_property(const pinned_resource &,
					   cuda::mr::device_accessible) noexcept
	{
	}

	friend constexpr void get_property(const pinned_resource &,
					   cuda::mr::host_accessible) noexcept
	{
	}
#if CCCL_VERSION >= 3002000
	using default_queries =
		cuda::mr::properties_list<cuda::mr::device_accessible, cuda::mr::host_accessible>;
#endif
#endif
};

} // namespace cumoor

#endif
