// SPDX-License-Identifier: MIT
#include "sourced.h"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include "device.h"
#include "error.h"

namespace cumoor
{

/* Thrown through PyTorch's allocator, which would report a null by itself, and too early. */
struct NoSegment {
};

api::CUDAAllocator &started_replaced()
{
	static std::once_flag once;

	std::call_once(once, [] { replaced->init(c10::cuda::device_count()); });
	return *replaced;
}

void Sourced::open(PoolId id, std::shared_ptr<api::CUDAAllocator> source)
{
	auto take = [this, id, source](size_t size, int, cudaStream_t) {
		void *ptr = may_grow ? segments.take(*source, id, size) : nullptr;

		return ptr ? ptr : throw NoSegment();
	};
	auto give_back = [this, id, source](void *ptr, size_t size, int, cudaStream_t) {
		segments.give_back(*source, id, ptr, size);
	};

	started_replaced().createOrIncrefPool(
		index, id,
		torch::cuda::CUDAPluggableAllocator::createCustomAllocator(take, give_back));
	used = true;
}

void Sourced::close(PoolId id)
{
	replaced->releasePool(index, id);
}

void Sourced::set_lending(PoolId id, bool lends)
{
	std::lock_guard lock(mutex);

	if (lends)
		lenders.insert(id);
	else
		lenders.erase(id);
}

void *Sourced::cut(PoolId id, size_t size, cudaStream_t stream)
{
	replaced->beginAllocateToPool(index, id, [](cudaStream_t) { return true; });
	auto end = c10::make_scope_exit([&] {
		replaced->endAllocateToPool(index, id);
		replaced->releasePool(index, id);
	});
	try {
		return replaced->raw_alloc_with_stream(size, stream);
	} catch (NoSegment) {
		return nullptr;
	}
}

int Sourced::alloc(PoolId id, size_t size, cudaStream_t stream, void **ptr)
{
	std::lock_guard lock(mutex);

	settle();
	*ptr = cut(id, size, stream);
	return *ptr ? 0 : -ENOMEM;
}

void *Sourced::borrow(Block &block)
{
	if (!used)
		return nullptr;
	std::lock_guard lock(mutex);
	auto allow = c10::make_scope_exit([] { may_grow = true; });

	may_grow = false;
	settle();
	for (PoolId id : lenders) {
		if (void *ptr = cut(id, block.requested, block.stream.handle)) {
			block.pool = Device::get(index).pools.find(id);
			return ptr;
		}
	}
	return nullptr;
}

/* An event that cannot be made or recorded keeps the block, which is the safe side. */
bool Sourced::has_passed(Use &use)
{
	c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
	c10::cuda::CUDAGuard current(use.stream.device_index());

	if (!use.event) {
		cudaEvent_t event;

		if (Device::get(use.stream.device_index()).streams.capture_of(use.stream) ||
		    cudaEventCreateWithFlags(&event, cudaEventDisableTiming))
			return false;
		if (cudaEventRecord(event, use.stream)) {
			cudaEventDestroy(event);
			return false;
		}
		use.event = event;
	}
	if (cudaEventQuery(use.event)) {
		C10_CUDA_CLEAR_ERROR();
		return false;
	}
	cudaEventDestroy(use.event);
	return true;
}

void Sourced::settle()
{
	for (auto freed = waiting.begin(); freed != waiting.end();) {
		std::vector<Use> left;

		for (Use &use : freed->uses)
			if (!has_passed(use))
				left.push_back(use);
		freed->uses.swap(left);
		if (freed->uses.empty())
			replaced->raw_delete(freed->ptr);
		freed = freed->uses.empty() ? waiting.erase(freed) : std::next(freed);
	}
}

void Sourced::free(void *ptr, const std::vector<CUDAStream> &uses)
{
	if (uses.empty())
		return replaced->raw_delete(ptr);
	std::lock_guard lock(mutex);
	Freed &freed = waiting.emplace_back(Freed{ ptr, {} });

	for (CUDAStream stream : uses)
		freed.uses.push_back({ stream });
	try {
		settle();
	} catch (const c10::Error &) {
		/* A deleter must not throw. The program's next call meets the same failure. */
	}
}

void Sourced::empty(PoolId id)
{
	if (!used)
		return;
	std::lock_guard lock(mutex);

	settle();
	replaced->emptyCache(id);
}

void Sourced::report(PoolId id, std::vector<api::SegmentInfo> &listed)
{
	if (!used)
		return;
	std::unique_lock lock(mutex);

	settle();
	lock.unlock();
	for (api::SegmentInfo &segment : replaced->snapshot(id, false).segments)
		if (segment.device == index)
			listed.push_back(std::move(segment));
}

} // namespace cumoor
