// SPDX-License-Identifier: MIT
/* Installing the allocator, which starts no CUDA. */

#include <dlfcn.h>

#include "allocator.h"
#include "pinned.h"

namespace cumoor
{

static api::CUDAAllocator *installed;

/* CUDA may have been started, by set_device() for example, as long as nothing was allocated. */
static const char *obstacle(api::CUDAAllocator &current)
{
	if (current.name() != "native" && current.name() != "cudaMallocAsync")
		return "the program has installed another allocator";
	/* It would pause nothing, and say nothing. */
	if (dlsym(RTLD_DEFAULT, "tms_pause"))
		return "torch-memory-saver is preloaded, and needs tensors to come from cudaMalloc";
	if (!current.initialized())
		return nullptr;
	for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); index++) {
		api::DeviceStats stats = current.getDeviceStats(index);

		if (stats.reserved_bytes[0].peak || stats.reserved_bytes[0].allocated)
			return "PyTorch has allocated device memory already";
	}
	if (at::getHostAllocator(c10::kCUDA)->get_stats().allocations.current)
		return "PyTorch has allocated pinned memory already";
	return nullptr;
}

/* A call with too low a priority is ignored, and that of PyTorch's own differs between releases. */
template <class Set, class Get, class Ours> static void outrank(Set set, Get get, Ours *ours)
{
	for (unsigned int priority = 0; priority <= UINT8_MAX && get(c10::kCUDA) != ours;
	     priority++)
		set(c10::kCUDA, ours, priority);
}

static const char *install()
{
	api::CUDAAllocator *current = api::get();

	if (current == installed)
		return nullptr;
	if (const char *why = obstacle(*current))
		return why;
	installed = allocator_create(current);
	if (current->initialized())
		installed->init(c10::cuda::device_count());
	api::allocator = installed;
	outrank(c10::SetAllocator, c10::GetAllocator, installed);
	outrank(at::setHostAllocator, at::getHostAllocator, pinned_allocator());
	return nullptr;
}

} // namespace cumoor

/* NULL, or why it is too late. */
extern "C" C10_EXPORT const char *cumoor_torch_install()
{
	static std::string failure;

	try {
		return cumoor::install();
	} catch (const c10::Error &error) {
		failure = error.what_without_backtrace();
		return failure.c_str();
	}
}

extern "C" C10_EXPORT bool cumoor_torch_installed()
{
	return cumoor::api::get() == cumoor::installed;
}
