/* SPDX-License-Identifier: MIT */
/*
 * Frees that cannot be ordered yet. PyTorch lets a program destroy an external stream before its
 * tensors, so a free must not touch one. It waits here until the stream is seen again, or until the
 * whole device is idle.
 */
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "block.h"

namespace cumoor
{

class Chores
{
public:
	/* It gets a stream that exists, and that is behind the work that it waited for. */
	using Chore = std::function<void(cudaStream_t)>;

	/* Stream() waits for the device. */
	void add(Stream stream, Chore chore)
	{
		std::lock_guard lock(mutex);
		waiting[{ stream.handle, stream.identity }].push_back(std::move(chore));
	}

	void run_for(Stream stream)
	{
		std::unique_lock lock(mutex);
		auto due = waiting.extract({ stream.handle, stream.identity });

		lock.unlock();
		latest = stream;
		for (size_t i = 0; due && i < due.mapped().size(); i++)
			due.mapped()[i](stream.handle);
	}

	/*
	 * The stream that this thread last saw under @handle, or else Stream(). If that is ever
	 * seen again, it is also what @handle means to this thread now.
	 */
	static Stream last_seen(cudaStream_t handle)
	{
		return latest.handle == handle ? latest : Stream();
	}

	std::vector<Chore> take_all()
	{
		std::lock_guard lock(mutex);
		std::vector<Chore> all;

		for (auto &[stream, some] : waiting)
			std::move(some.begin(), some.end(), std::back_inserter(all));
		waiting.clear();
		return all;
	}

private:
	static inline thread_local Stream latest;
	std::mutex mutex;
	std::map<std::pair<cudaStream_t, uint64_t>, std::vector<Chore>> waiting;
};

} // namespace cumoor
