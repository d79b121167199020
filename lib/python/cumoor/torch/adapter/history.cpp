// SPDX-License-Identifier: MIT
#include "history.h"

namespace cumoor
{

thread_local std::string History::user_metadata;
thread_local std::vector<std::string> History::compile_contexts;

template <class Entry> static void keep_last(std::deque<Entry> &entries, Entry entry, size_t most)
{
	entry.time_.t_ = c10::getTime() / 1000;
	entries.push_back(std::move(entry));
	while (entries.size() > most)
		entries.pop_front();
}

void History::configure(Options wanted, bool clear)
{
	std::lock_guard lock(mutex);

	options = std::move(wanted);
	listening = options.most || !trackers.empty();
	if (clear || !options.most) {
		traces.clear();
		annotations.clear();
	}
}

bool History::enabled()
{
	std::lock_guard lock(mutex);
	return options.most;
}

void History::attach(api::AllocatorTraceTracker tracker)
{
	std::lock_guard lock(mutex);
	trackers.push_back(std::move(tracker));
	listening = true;
}

void History::attach(api::OutOfMemoryObserver observer)
{
	std::lock_guard lock(mutex);
	observers.push_back(std::move(observer));
}

void History::annotate(const std::vector<std::pair<std::string, std::string>> &words)
{
	if (!enabled())
		return;
	c10::CachingDeviceAllocator::AnnotationEntry entry(c10::cuda::current_device(), 0);
	for (const auto &[name, value] : words)
		entry.recordUserMetadata(name, value);
	std::lock_guard lock(mutex);
	keep_last(annotations, std::move(entry), options.most);
}

Context History::gather(api::RecordContext level)
{
	std::unique_lock lock(mutex);
	api::CreateContextFn recorder = options.when >= level ? options.recorder : nullptr;

	lock.unlock();
	return recorder ? recorder() : nullptr;
}

void History::note(Action action, c10::DeviceIndex index, const void *ptr, size_t size,
		   cudaStream_t stream, PoolId pool, Context context)
{
	if (!wanted())
		return;
	std::unique_lock lock(mutex);
	std::vector<api::AllocatorTraceTracker> copy = trackers;
	api::TraceEntry entry(action, index, reinterpret_cast<size_t>(ptr), size, stream, pool,
			      c10::getApproximateTime(),
			      options.when >= api::RecordContext::ALLOC ? context : nullptr,
			      compile_contexts.empty() ? "N/A" : compile_contexts.back(),
			      user_metadata);

	if (options.most && !std::count(options.skipped.begin(), options.skipped.end(), action))
		keep_last(traces[index], entry, options.most);
	/* NCCL's calls the driver, and so may wait at the gate while a suspend notes its pages. */
	lock.unlock();
	for (const api::AllocatorTraceTracker &tracker : copy)
		tracker(entry);
}

void History::tell_observers(c10::DeviceIndex index, size_t size, size_t total, size_t available)
{
	std::unique_lock lock(mutex);
	std::vector<api::OutOfMemoryObserver> copy = observers;

	lock.unlock();
	for (const api::OutOfMemoryObserver &observer : copy)
		observer(index, size, total, available);
}

void History::copy_to(api::SnapshotInfo &snapshot)
{
	std::lock_guard lock(mutex);

	for (const auto &[index, entries] : traces)
		snapshot.device_traces.at(index).assign(entries.begin(), entries.end());
	snapshot.external_annotations.assign(annotations.begin(), annotations.end());
}

} // namespace cumoor
