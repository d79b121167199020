/* SPDX-License-Identifier: MIT */
/* What the adapter knows about a tensor's memory. */
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <cumoor.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace cumoor
{

namespace api = c10::cuda::CUDACachingAllocator;
using c10::CachingAllocator::Stat;
using c10::cuda::CUDAStream;
using Context = std::shared_ptr<c10::GatheredContext>;
using PoolId = c10::MempoolId_t;

/* PyTorch's figures, so that its statistics read the same. */
constexpr size_t SIZE_STEP = 512;
constexpr size_t LARGEST_SMALL = 1 << 20;

/* A graph's memory, or a torch.cuda.MemPool. */
struct Pool {
	PoolId id;
	cumoor_pool *handle = nullptr;
	int users = 0;
	bool sourced = false; /* its blocks are not cumoor's; see sourced.h */
};

struct Stream {
	cudaStream_t handle = nullptr;
	bool lent = false; /* PyTorch's own streams last; others may be destroyed at any time */
};

struct Block {
	size_t requested = 0;
	Stream stream;
	std::shared_ptr<Pool> pool;
	std::vector<CUDAStream> uses; /* from record_stream() */
	Context context;
	uint64_t token = 0; /* that another process must show, once it is shared */

	size_t size() const
	{
		return (requested + SIZE_STEP - 1) & ~(SIZE_STEP - 1);
	}

	bool sourced() const
	{
		return pool && pool->sourced;
	}

	PoolId pool_id() const
	{
		return pool ? pool->id : PoolId();
	}
};

} // namespace cumoor
