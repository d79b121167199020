// SPDX-License-Identifier: MIT
/* Allocating and freeing. */

#include <c10/core/impl/GPUTrace.h>

#include "device.h"
#include "error.h"
#include "history.h"

namespace cumoor
{

/* To the profiler and to the stream sanitizer. */
void Device::report(void *ptr, int64_t change)
{
	const c10::impl::PyInterpreter *sanitizer = c10::impl::GPUTrace::get_trace();

	if (C10_UNLIKELY(sanitizer) && change > 0)
		(*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, uintptr_t(ptr));
	else if (C10_UNLIKELY(sanitizer))
		(*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, uintptr_t(ptr));
	if (C10_UNLIKELY(c10::memoryProfilingEnabled()))
		c10::reportMemoryUsageToProfiler(
			ptr, change, ledger.read_stats().allocated_bytes[0].current,
			pages.pool_stats().reserved_bytes, c10::Device(c10::kCUDA, index));
}

void Device::admit(void *ptr, Block &&block)
{
	size_t size = block.size();

	if (block.pool)
		pages.assign(ptr, size, block.pool->id);
	if (C10_UNLIKELY(history.wanted())) {
		block.context = history.gather(api::RecordContext::STATE);
		history.note(History::Action::ALLOC, index, ptr, block.requested,
			     block.stream.handle, block.pool_id(), block.context);
	}
	ledger.add(ptr, std::move(block));
	report(ptr, size);
}

bool Device::dismiss(void *ptr, Block &block)
{
	if (!ledger.take(ptr, block))
		return false;
	if (C10_UNLIKELY(history.wanted())) {
		Context context = history.gather(api::RecordContext::ALL);

		for (auto action :
		     { History::Action::FREE_REQUESTED, History::Action::FREE_COMPLETED })
			history.note(action, index, ptr, block.requested, block.stream.handle,
				     block.pool_id(), context ? context : block.context);
	}
	report(ptr, -int64_t(block.size()));
	return true;
}

int Device::try_alloc(const Block &block, void **ptr)
{
	/* A size that wraps round when it is rounded is too large as it is. */
	size_t size = std::max(block.size(), block.requested);

	return block.pool ? cumoor_pool_alloc(block.pool->handle, size, block.stream.handle, ptr)
			  : cumoor_alloc(dev, size, block.stream.handle, ptr);
}

/* Libraries that retry with a smaller batch look for the words "CUDA out of memory." */
void Device::fail_full(const Block &block)
{
	std::string message = c10::str("CUDA out of memory. cumoor: ", cumoor_error());
	cumoor_stats stats = pages.pool_stats();
	uint64_t available = 0;

	cumoor_device_available(dev, &available);
	ledger.with_stats([](api::DeviceStats &all) { all.num_ooms++; });
	history.note(History::Action::OOM, index, reinterpret_cast<void *>(available),
		     block.requested, block.stream.handle, block.pool_id(),
		     history.gather(api::RecordContext::STATE));
	c10::reportOutOfMemoryToProfiler(block.requested, stats.used_bytes, stats.reserved_bytes,
					 c10::Device(c10::kCUDA, index));
	history.tell_observers(index, block.size(), stats.limit_bytes, available);
	C10_THROW_ERROR(OutOfMemoryError, message);
}

/* cumoor has tried all that it can. What is left is held by PyTorch, or by this adapter. */
void *Device::alloc_after_failure(const Block &block, int err)
{
	auto *callbacks = c10::FreeCudaMemoryCallbacksRegistry();
	void *ptr = nullptr;

	if (is_full(err)) {
		ledger.with_stats([](api::DeviceStats &all) { all.num_alloc_retries++; });
		for (const std::string &name : callbacks->Keys())
			callbacks->Create(name)->Execute();
		if (!streams.capture_of(block.stream.handle))
			pools.collect(chores);
		err = try_alloc(block, &ptr);
	}
	if (is_full(err))
		fail_full(block);
	check(err);
	return ptr;
}

/*
 * cumoor leaves a thread's context alone, but code that follows an allocation with the driver's
 * calls counts on cudaMalloc's having made one current. Any call that needs a context does that.
 */
static void bind_context(cudaStream_t stream)
{
	static thread_local bool bound;
	cudaStreamCaptureStatus status;

	if (C10_LIKELY(bound))
		return;
	bound = true;
	c10::cuda::SetTargetDevice();
	if (cudaStreamIsCapturing(stream, &status))
		C10_CUDA_CLEAR_ERROR();
}

void *Device::alloc(size_t size, cudaStream_t stream, bool pooled)
{
	Block block;
	void *ptr;

	bind_context(stream);
	block.requested = size;
	block.stream = streams.identify(stream, pooled);
	block.pool = pools.route(stream);
	if (C10_UNLIKELY(block.stream.identity))
		chores.run_for(block.stream);
	if (int err = try_alloc(block, &ptr); C10_UNLIKELY(err))
		ptr = alloc_after_failure(block, err);
	admit(ptr, std::move(block));
	return ptr;
}

/* @stream may be another device's. */
bool Device::use(void *ptr, CUDAStream stream, cudaStream_t handle)
{
	return succeeds(cumoor_use(get(stream.device_index()).dev, ptr, handle));
}

/*
 * PyTorch gives a freed block only to its own stream, and programs rely on that: they read a tensor
 * on another stream, drop it, and let its own stream wait later. Here any stream may get the block,
 * so the free also waits for the stream that is current.
 */
void Device::give_back(void *ptr, const Block &block)
{
	std::optional<CUDAStream> current = current_stream(index);
	cudaStream_t own = block.stream.handle, other = current ? current->stream() : own;
	bool lent = other != own && !is_pooled(*current, other);
	auto free_on = [dev = dev, ptr](cudaStream_t s) { succeeds(cumoor_free(dev, ptr, s)); };
	auto use_and_free = [dev = dev, ptr, own](cudaStream_t s) {
		if (succeeds(cumoor_use(dev, ptr, s)))
			succeeds(cumoor_free(dev, ptr, own));
	};

	/* The pages of a destroyed pool go at once, and a graph's outputs are read on any stream.
	 */
	if (C10_UNLIKELY(block.pool && block.pool->closed))
		return chores.add(Stream(), free_on);
	if (C10_UNLIKELY(lent && block.stream.identity))
		return chores.add(Stream(), free_on);
	if (C10_UNLIKELY(lent))
		return chores.add(Chores::last_seen(other), use_and_free);
	/* A capture reuses blocks only on their own stream, and holds what it is told it uses. */
	if (other != own && !pools.captures(other) && !use(ptr, *current, other))
		return;
	if (C10_LIKELY(!block.stream.identity))
		return free_on(own);
	/* Equal handles are not one stream if each thread has its own. */
	if (other == CUMOOR_STREAM_PER_THREAD &&
	    Chores::last_seen(other).identity != block.stream.identity)
		return chores.add(Stream(), free_on);
	chores.add(block.stream, free_on);
}

bool Device::free(void *ptr)
{
	Block block;

	if (!dismiss(ptr, block))
		return false;
	for (CUDAStream stream : block.uses)
		if (!use(ptr, stream, stream.stream()))
			return true;
	give_back(ptr, block);
	return true;
}

bool free_anywhere(void *ptr)
{
	static thread_local Device *last;

	if (!ptr || C10_UNLIKELY(forked) || (last && last->free(ptr)))
		return true;
	return Device::any([&](Device &device) { return (last = &device)->free(ptr); });
}

void deleter(void *ptr)
{
	if (C10_UNLIKELY(!free_anywhere(ptr)))
		TORCH_WARN("cumoor cannot free ", ptr, ": it was freed already");
}

} // namespace cumoor
