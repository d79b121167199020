/* SPDX-License-Identifier: MIT */
/*
 * MemPool(allocator): pools whose segments come from a source of the program's. Programs rely on
 * the segments' sizes, and on when each is asked for and given back. So the allocator that cumoor
 * has replaced cuts them up, and is told of nothing else: neither streams' uses nor captures.
 */
#pragma once

#include <list>
#include <set>

#include "segments.h"

namespace cumoor
{

/* PyTorch's own allocator. install() sets it. */
inline api::CUDAAllocator *replaced;

/* The same, ready for use. */
api::CUDAAllocator &started_replaced();

class Sourced
{
public:
	Sourced(c10::DeviceIndex index, Segments &segments) : index(index), segments(segments)
	{
	}

	void open(PoolId id, std::shared_ptr<api::CUDAAllocator> source);
	void close(PoolId id);
	void set_lending(PoolId id, bool lends);

	/* -ENOMEM, with the reason in segments.refusal(), if it can get no segment. */
	int alloc(PoolId id, size_t size, cudaStream_t stream, void **ptr);

	/* From the idle memory of a pool with use_on_oom, which becomes @block's. Null if none has.
	 */
	void *borrow(Block &block);

	/* It is reused once the work on @uses is done, and only by its own stream. */
	void free(void *ptr, const std::vector<CUDAStream> &uses);

	/* Give the idle segments of a closed pool, or with PoolId() of all, back to their sources.
	 */
	void empty(PoolId id);

	void report(PoolId id, std::vector<api::SegmentInfo> &listed);

private:
	struct Use {
		CUDAStream stream;
		cudaEvent_t event = nullptr; /* null while the stream is capturing */
	};

	struct Freed {
		void *ptr;
		std::vector<Use> uses;
	};

	/* These need the mutex. */
	void *cut(PoolId id, size_t size, cudaStream_t stream);
	bool has_passed(Use &use);
	void settle();

	/* A source may run Python, which may drop tensors. PyTorch empties all devices at once. */
	static inline std::recursive_mutex mutex;
	static inline bool may_grow = true;

	const c10::DeviceIndex index;
	Segments &segments;
	std::atomic<bool> used{ false };
	std::set<PoolId> lenders;
	std::list<Freed> waiting;
};

} // namespace cumoor
