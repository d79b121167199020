/* SPDX-License-Identifier: MIT */
/* Telling PyTorch's own streams, which are attached, from those that a program lends it. */
#pragma once

#include <mutex>
#include <optional>
#include <unordered_set>

#include "block.h"

namespace cumoor
{

/* Nothing once the thread is ending, when PyTorch may have forgotten it. */
std::optional<CUDAStream> current_stream(c10::DeviceIndex index);

/* An external stream's ID is its handle. */
inline bool is_pooled(CUDAStream stream, cudaStream_t handle)
{
	return !handle || stream.id() != reinterpret_cast<c10::StreamId>(handle);
}

class Streams
{
public:
	explicit Streams(cumoor_device *dev);

	/* @handle exists. Attaches it if it is @pooled. */
	Stream identify(cudaStream_t handle, bool pooled)
	{
		return handle ? identify_side(handle, pooled) : Stream();
	}

	/* 0 outside a capture. */
	uint64_t capture_of(cudaStream_t handle) const;

private:
	Stream identify_side(cudaStream_t handle, bool pooled);

	cumoor_device *const dev;
	const cumoor_platform *platform = nullptr;
	void *context = nullptr;
	std::mutex mutex;
	std::unordered_set<cudaStream_t> attached;
};

} // namespace cumoor
