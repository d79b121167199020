// SPDX-License-Identifier: MIT
/* PyTorch's CPU tensors in the pool of a host device, so that real kernels meet a real limit. */

#include <c10/core/CPUAllocator.h>
#include <cumoor.h>

static cumoor_device *dev;

static void give_back(void *ptr)
{
	cumoor_free_cached(dev, ptr);
}

struct PoolAllocator : c10::Allocator {
	/* The kernels run on the calling thread, which so has to catch up with the stream. */
	c10::DataPtr allocate(size_t size) override
	{
		void *ptr;

		TORCH_CHECK_WITH(OutOfMemoryError, !cumoor_alloc(dev, size, nullptr, &ptr),
				 cumoor_error());
		cumoor_sync(dev, nullptr);
		return { ptr, ptr, give_back, c10::Device(c10::kCPU) };
	}

	c10::DeleterFnPtr raw_deleter() const override
	{
		return give_back;
	}

	void copy_data(void *dst, const void *src, size_t size) const override
	{
		default_copy_data(dst, src, size);
	}
};

extern "C" C10_EXPORT void allocate_from_pool(bool on)
{
	static PoolAllocator pool;

	cumoor_device_get(0, &dev);
	c10::SetCPUAllocator(on ? &pool : c10::GetDefaultCPUAllocator(), 0);
}
