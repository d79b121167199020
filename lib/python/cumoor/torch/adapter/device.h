/* SPDX-License-Identifier: MIT */
/* One of PyTorch's devices: allocating and freeing on cumoor's device for the same card. */
#pragma once

#include "ledger.h"
#include "pages.h"
#include "pools.h"
#include "sourced.h"

namespace cumoor
{

/* The driver is not a forked child's to use, and a lock may be held by a thread that it lacks. */
inline bool forked;

/* The deleter of every tensor. False from free_anywhere() means that @ptr is no block. */
void deleter(void *ptr);
bool free_anywhere(void *ptr);

inline c10::DataPtr as_data(void *ptr, c10::DeviceIndex index)
{
	return { ptr, ptr, deleter, c10::Device(c10::kCUDA, index) };
}

class Device
{
public:
	/* This makes the device's context, and if_open() does not. */
	static Device &get(c10::DeviceIndex index)
	{
		Device *device = if_open(index);

		return C10_LIKELY(device) ? *device : open(index);
	}

	static Device *if_open(c10::DeviceIndex index)
	{
		TORCH_CHECK(index >= 0 && size_t(index) < all.size(), "Invalid device argument ",
			    int(index));
		return all[index];
	}

	/* Until @visit returns true, which this then does too. */
	template <class Visit> static bool any(Visit visit)
	{
		for (size_t i = 0; i < used; i++)
			if (Device *device = all[i]; device && visit(*device))
				return true;
		return false;
	}

	void *alloc(size_t size, cudaStream_t stream, bool pooled);
	bool free(void *ptr);

	/* Enter a block that cumoor has just given, and take one out that is about to go back. */
	void admit(void *ptr, Block &&block);
	bool dismiss(void *ptr, Block &block);

	double fraction() const
	{
		return chosen_fraction;
	}

	void set_fraction(double fraction);

	/* What one allocation could get now. */
	size_t room();

	const c10::DeviceIndex index;
	cumoor_device *const dev;
	Streams streams;
	Pools pools;
	Ledger ledger;
	Pages pages;
	Segments segments;
	Sourced sourced;

private:
	Device(c10::DeviceIndex index, cumoor_device *dev, uint64_t total_bytes);
	static Device &open(c10::DeviceIndex index);

	/* Of total_bytes, as mem_get_info() has it; 0 if the driver cannot say. */
	uint64_t free_bytes(const cumoor_stats &stats);

	int try_alloc(const Block &block, void **ptr);
	void *alloc_after_failure(Block &block, int err);
	[[noreturn]] void fail_full(const Block &block);
	void report(void *ptr, int64_t change);
	void give_back(void *ptr, Stream own);

	static inline std::array<std::atomic<Device *>, C10_COMPILE_TIME_MAX_GPUS> all;
	static inline std::atomic<size_t> used; /* of `all` */

	const uint64_t total_bytes;   /* as the program is told: the layer may give the limit */
	const uint64_t allowed_bytes; /* by CUMOOR_DEVICE_LIMIT */
	std::atomic<double> chosen_fraction;
};

} // namespace cumoor
