/* SPDX-License-Identifier: MIT */
/* Devices, streams and ranks. */
#ifndef CUMOOR_DEVICE_HPP
#define CUMOOR_DEVICE_HPP

#include <memory>

#include "error.hpp"

namespace cumoor
{

inline struct cumoor_rank_info rank_info()
{
	struct cumoor_rank_info info = {};

	info.struct_size = sizeof(info);
	check(cumoor_rank_info(&info));
	return info;
}

inline struct cumoor_device_info device_info(int index)
{
	struct cumoor_device_info info = {};

	info.struct_size = sizeof(info);
	check(cumoor_device_info(index, &info));
	return info;
}

inline struct cumoor_system_info system_info()
{
	struct cumoor_system_info info = {};

	info.struct_size = sizeof(info);
	check(cumoor_system_info(&info));
	return info;
}

/* A device lives as long as the process, so this owns nothing. Pass it by value. */
class device
{
public:
	explicit device(int index) { check(cumoor_device_get(index, &handle_)); }
	constexpr device(cumoor_device *handle) noexcept : handle_(handle) {}

	cumoor_device *get() const noexcept { return handle_; }
	void sync(cumoor_stream s = nullptr) const { check(cumoor_sync(handle_, s)); }

	cumoor_stats stats() const
	{
		cumoor_stats figures = {};

		figures.struct_size = sizeof(figures);
		check(cumoor_stats_get(handle_, &figures));
		return figures;
	}

	friend bool operator==(device a, device b) noexcept { return a.handle_ == b.handle_; }
	friend bool operator!=(device a, device b) noexcept { return !(a == b); }

private:
	cumoor_device *handle_ = nullptr;
};

/* Wherever cumoor.h takes a NULL device. */
inline constexpr device host{ nullptr };

/* A stream that does not synchronise with the legacy stream. It converts to a cudaStream_t. */
class stream
{
public:
	explicit stream(device dev) : handle_(nullptr, { dev })
	{
		cumoor_stream s;

		check(cumoor_stream_create(dev.get(), &s));
		handle_.reset(s);
	}

	cumoor_stream get() const noexcept { return handle_.get(); }
	operator cumoor_stream() const noexcept { return get(); }

private:
	struct destroyer {
		device dev;

		void operator()(cumoor_stream s) const { cumoor_stream_destroy(dev.get(), s); }
	};

	std::unique_ptr<CUstream_st, destroyer> handle_;
};

} // namespace cumoor

#endif
