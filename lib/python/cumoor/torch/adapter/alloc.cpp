// SPDX-License-Identifier: MIT
/* Allocating and freeing. */

#include <c10/core/impl/GPUTrace.h>

#include "device.h"
#include "error.h"
#include "history.h"
#include "pressure.h"

namespace cumoor
{

/* To the profiler and to the stream sanitizer. PyTorch's allocator reports what it has cut. */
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
	bool sourced = block.sourced();

	if (block.pool && !sourced)
		pages.assign(ptr, size, block.pool);
	if (C10_UNLIKELY(history.wanted())) {
		block.context = history.gather(api::RecordContext::STATE);
		history.note(History::Action::ALLOC, index, ptr, block.requested,
			     block.stream.handle, block.pool_id(), block.context);
	}
	ledger.add(ptr, std::move(block));
	if (!sourced)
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
	if (!block.sourced())
		report(ptr, -int64_t(block.size()));
	return true;
}

int Device::try_alloc(const Block &block, void **ptr)
{
	/* A size that wraps round when it is rounded is too large as it is. */
	size_t size = std::max(block.size(), block.requested);

	if (C10_UNLIKELY(block.sourced()))
		return sourced.alloc(block.pool->id, block.requested, block.stream.handle, ptr);
	return block.pool ? cumoor_pool_alloc(block.pool->handle, size, block.stream.handle, ptr)
			  : cumoor_alloc(dev, size, block.stream.handle, ptr);
}

/* Libraries that retry with a smaller batch, or report the failure, look for PyTorch's words. */
void Device::fail_full(const Block &block)
{
	using c10::CachingAllocator::format_size;
	std::string cause = block.sourced() ? Segments::refusal() : cumoor_error();
	cumoor_stats stats = pages.pool_stats();
	uint64_t available = free_bytes(stats);

	ledger.with_stats([](api::DeviceStats &all) { all.num_ooms++; });
	history.note(History::Action::OOM, index, reinterpret_cast<void *>(available),
		     block.requested, block.stream.handle, block.pool_id(),
		     history.gather(api::RecordContext::STATE));
	c10::reportOutOfMemoryToProfiler(block.requested, stats.used_bytes, stats.reserved_bytes,
					 c10::Device(c10::kCUDA, index));
	history.tell_observers(index, block.size(), stats.limit_bytes, available);
	C10_THROW_ERROR(
		OutOfMemoryError,
		c10::str("CUDA out of memory. Tried to allocate ", format_size(block.requested),
			 ". GPU ", int(index), " has a total capacity of ",
			 format_size(total_bytes), " of which ", format_size(available),
			 " is free. cumoor: ", cause,
			 block.size() < stats.limit_bytes && !block.pool ? pressure_advice() : ""));
}

/* cumoor has tried all that it can. What is left is held by PyTorch, or by this adapter. */
void *Device::alloc_after_failure(Block &block, int err)
{
	auto *callbacks = c10::FreeCudaMemoryCallbacksRegistry();
	void *ptr = nullptr;

	if (is_full(err)) {
		ledger.with_stats([](api::DeviceStats &all) { all.num_alloc_retries++; });
		for (const std::string &name : callbacks->Keys())
			callbacks->Create(name)->Execute();
		if (!block.pool && (ptr = sourced.borrow(block)))
			return ptr;
		if (!streams.capture_of(block.stream.handle) && pools.collect())
			sourced.empty(PoolId());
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
	if (int err = try_alloc(block, &ptr); C10_UNLIKELY(err))
		ptr = alloc_after_failure(block, err);
	admit(ptr, std::move(block));
	return ptr;
}

/*
 * PyTorch's rule is cumoor_free_cached(). Beyond that, work on the stream that drops the tensor
 * holds up the tensor's own stream too, which forgives the commonest lack of record_stream().
 */
void Device::give_back(void *ptr, Stream own)
{
	std::optional<CUDAStream> current = current_stream(index);
	cudaStream_t other = current ? current->stream() : own.handle;
	int err = 0;

	/* A graph reuses what it frees on the same stream, and keeps what is not its own. */
	if ((!own.lent || (current && other == own.handle)) && pools.captures(own.handle)) {
		succeeds(cumoor_free(dev, ptr, own.handle));
		return;
	}
	/* The per-thread stream's handle means another stream in each thread. */
	if (other == CUMOOR_STREAM_PER_THREAD ||
	    (other != own.handle && is_pooled(*current, other)))
		err = pools.captures(other) ? 0 : cumoor_use(dev, ptr, other);
	else if (other != own.handle)
		err = cumoor_use(dev, ptr, CUMOOR_STREAM_ALL);
	if (succeeds(err))
		succeeds(cumoor_free_cached(dev, ptr));
}

bool Device::free(void *ptr)
{
	Block block;

	if (!dismiss(ptr, block))
		return false;
	if (C10_UNLIKELY(block.sourced())) {
		sourced.free(ptr, block.uses);
		return true;
	}
	for (CUDAStream stream : block.uses)
		if (!succeeds(cumoor_use(get(stream.device_index()).dev, ptr, stream.stream())))
			return true;
	give_back(ptr, block.stream);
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
