// SPDX-License-Identifier: MIT
/* Opening a device, and its limit. */

#include "device.h"

#include <pthread.h>

#include <cstring>

#include "error.h"
#include "pressure.h"

namespace cumoor
{

/* PyTorch numbers devices as the driver does. CUMOOR_DEVICES may give cumoor another order. */
static int logical_index(c10::DeviceIndex ordinal)
{
	struct cumoor_device_info info = {};
	struct cumoor_system_info system = {};

	system.struct_size = sizeof(system);
	check(cumoor_system_info(&system));
	TORCH_CHECK(std::strcmp(system.platform, "host"),
		    "cumoor is on its host platform, whose memory PyTorch's kernels cannot reach. "
		    "Unset CUMOOR_PLATFORM.");
	for (int i = 0; i < system.devices; i++) {
		info.struct_size = sizeof(info);
		check(cumoor_device_info(i, &info));
		if (info.ordinal == ordinal)
			return i;
	}
	TORCH_CHECK(false, "cumoor: the program uses cuda:", int(ordinal),
		    ", which CUMOOR_DEVICES leaves out");
}

Device::Device(c10::DeviceIndex index, cumoor_device *dev, uint64_t total_bytes)
    : index(index), dev(dev), streams(dev), pools(index, dev, streams), pages(dev, index),
      segments(index, dev), sourced(index, segments), total_bytes(total_bytes),
      allowed_bytes(pages.pool_stats().limit_bytes),
      chosen_fraction(std::min(1.0, double(allowed_bytes) / double(total_bytes)))
{
}

Device &Device::open(c10::DeviceIndex index)
{
	static std::mutex mutex;
	double fraction = api::CUDAAllocatorConfig::per_process_memory_fraction();
	cudaDeviceProp properties;
	cumoor_device *dev;
	int logical = logical_index(index);
	std::lock_guard lock(mutex);

	if (all[index])
		return *all[index];
	check(cumoor_device_get(logical, &dev));
	C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
	if (!used)
		pthread_atfork(nullptr, nullptr, [] { forked = true; });
	auto *device = new Device(index, dev, properties.totalGlobalMem);
	if (fraction < 1)
		device->set_fraction(fraction);
	pressure_watch(dev, index);
	used = std::max<size_t>(used, index + 1);
	all[index] = device;
	return *device;
}

/* A program may lower the limit that it was started with, but not raise it. */
void Device::set_fraction(double fraction)
{
	TORCH_CHECK(fraction >= 0 && fraction <= 1, "the memory fraction ", fraction,
		    " is not between 0 and 1");
	segments.set_limits(allowed_bytes, uint64_t(fraction * total_bytes));
	chosen_fraction = std::min(fraction, double(allowed_bytes) / double(total_bytes));
}

uint64_t Device::free_bytes(const cumoor_stats &stats)
{
	uint64_t held = stats.reserved_bytes + stats.outside_reserved_bytes, available = 0;

	cumoor_device_available(dev, &available);
	return std::min(available, total_bytes - std::min(total_bytes, held));
}

size_t Device::room()
{
	cumoor_stats stats = pages.pool_stats();
	uint64_t available = free_bytes(stats), most;
	cumoor_allowance allowance = {};

	allowance.struct_size = sizeof(allowance);
	if (!cumoor_allowance_get(index, total_bytes, &allowance))
		available = std::min(available, allowance.room_bytes);
	most = std::min(stats.limit_bytes, stats.reserved_bytes + available);
	return most - std::min(most, stats.used_bytes);
}

} // namespace cumoor
