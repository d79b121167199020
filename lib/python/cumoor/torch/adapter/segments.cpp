// SPDX-License-Identifier: MIT
#include "segments.h"

#include "error.h"
#include "history.h"

namespace cumoor
{

static cumoor_stats stats_of(cumoor_device *dev)
{
	cumoor_stats stats = {};

	stats.struct_size = sizeof(stats);
	check(cumoor_stats_get(dev, &stats));
	return stats;
}

/* On PyTorch's allocator, too, idle memory is given back before a source is asked again. */
void *Segments::ask(api::CUDAAllocator &source, size_t size)
{
	void *ptr = source.raw_alloc(size);
	uint64_t available = 0;

	if (ptr)
		return ptr;
	C10_CUDA_CLEAR_ERROR();
	check(cumoor_trim(dev, 0));
	cumoor_device_available(dev, &available);
	if (size > available)
		cumoor_neighbours_ask(index, size - available);
	ptr = source.raw_alloc(size);
	if (!ptr) {
		C10_CUDA_CLEAR_ERROR();
		why = "the pool's own allocator has no segment of " +
		      c10::CachingAllocator::format_size(size);
	}
	return ptr;
}

/* The layer counts the driver's calls behind a segment, and also sees them undone during a sleep.
 */
static bool needs_charge(void *ptr)
{
	struct cumoor_system_info system = {};
	cudaPointerAttributes attributes;

	system.struct_size = sizeof(system);
	check(cumoor_system_info(&system));
	if (system.layer)
		return false;
	if (cudaPointerGetAttributes(&attributes, ptr)) {
		C10_CUDA_CLEAR_ERROR();
		return false;
	}
	return attributes.type == cudaMemoryTypeDevice;
}

bool Segments::leave_pool_room_beside(uint64_t held)
{
	uint64_t room = joint_limit - std::min(joint_limit, held);

	if (joint_limit == UINT64_MAX)
		return true;
	check(cumoor_limit_set(dev, std::min(pool_limit, room)));
	return held <= joint_limit && stats_of(dev).reserved_bytes <= room;
}

/* Only the address tells what kind of memory a source gives, so this comes after it is asked. */
bool Segments::admit(void *ptr, size_t size)
{
	cumoor_block block = {};
	cumoor_charge *charge = nullptr;

	/* A source that takes from the pool, as cudaMalloc does under --pool, is counted there. */
	block.struct_size = sizeof(block);
	if (!cumoor_block_find(ptr, &block))
		return true;
	if (!leave_pool_room_beside(bytes.current + size))
		why = "the program's memory fraction leaves no room for a segment of " +
		      c10::CachingAllocator::format_size(size);
	else if (needs_charge(ptr) &&
		 cumoor_charge_create(CUMOOR_CHARGE_DEVICE, index, "MemPool", size, &charge))
		why = cumoor_error();
	if (!why.empty()) {
		leave_pool_room_beside(bytes.current);
		return false;
	}
	if (charge)
		cumoor_charge_set(charge, size, size);
	counted[ptr] = charge;
	count.increase(1);
	bytes.increase(size);
	return true;
}

void *Segments::take(api::CUDAAllocator &source, PoolId pool, size_t size)
{
	void *ptr = ask(source, size);

	if (!ptr)
		return nullptr;
	why.clear();
	std::unique_lock lock(mutex);
	bool fits = admit(ptr, size);
	lock.unlock();
	if (!fits) {
		source.raw_delete(ptr);
		return nullptr;
	}
	history.note(History::Action::SEGMENT_ALLOC, index, ptr, size, nullptr, pool);
	return ptr;
}

void Segments::give_back(api::CUDAAllocator &source, PoolId pool, void *ptr, size_t size)
{
	history.note(History::Action::SEGMENT_FREE, index, ptr, size, nullptr, pool);
	source.raw_delete(ptr);
	std::lock_guard lock(mutex);
	auto entry = counted.extract(ptr);

	if (!entry)
		return;
	cumoor_charge_destroy(entry.mapped());
	count.decrease(1);
	bytes.decrease(size);
	leave_pool_room_beside(bytes.current);
}

void Segments::set_limits(uint64_t pool_bytes, uint64_t joint_bytes)
{
	std::lock_guard lock(mutex);

	pool_limit = pool_bytes;
	joint_limit = joint_bytes;
	leave_pool_room_beside(bytes.current);
}

std::pair<Stat, Stat> Segments::stats()
{
	std::lock_guard lock(mutex);
	return { count, bytes };
}

void Segments::reset(void (Stat::*how)())
{
	std::lock_guard lock(mutex);

	(count.*how)();
	(bytes.*how)();
}

} // namespace cumoor
