// SPDX-License-Identifier: MIT
/* Allocating in a stream's order. A pool grows by chunks, and shrinks when somebody waits. */

#include "driver.h"

struct CUmemPoolHandle_st {
	struct handle handle;
	CUmemoryPool next;
	int card;
	size_t used;	/* in live blocks */
	size_t leaving; /* in blocks whose free is still queued */
	size_t unseen;	/* in blocks that have been freed since anybody waited */
	size_t reserved, threshold;
};

static CUmemoryPool pools, defaults[STANDIN_CARDS], chosen[STANDIN_CARDS];

static CUmemoryPool pool_new(int card)
{
	CUmemoryPool pool = handle_new(sizeof(*pool), NULL);

	pool->card = card;
	pool->next = pools;
	pools = pool;
	return pool;
}

static CUmemoryPool default_pool(int card)
{
	if (!defaults[card])
		defaults[card] = pool_new(card);
	return defaults[card];
}

static void trim(CUmemoryPool pool, size_t keep)
{
	size_t busy = pool->used + pool->leaving + pool->unseen;

	if (keep >= pool->reserved)
		return;
	keep = round_up(keep > busy ? keep : busy, POOL_CHUNK);
	if (keep >= pool->reserved)
		return;
	card_refund(pool->card, pool->reserved - keep);
	pool->reserved = keep;
}

void pools_release(void)
{
	for (CUmemoryPool pool = pools; pool; pool = pool->next) {
		pool->unseen = 0;
		trim(pool, pool->threshold);
	}
}

/* Without a pool, it is the current one of the stream's card. */
static CUresult allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream s)
{
	struct range range = { .kind = POOLED, .size = size };
	size_t needed;

	TRY(stream_use(&s));
	REQUIRE(ptr);
	*ptr = 0;
	if (!size)
		return CUDA_SUCCESS;
	if (s->capture)
		return graph_alloc(s->capture, s->handle.ctx->card, size, ptr);
	if (size > STANDIN_CARD_BYTES)
		return CUDA_ERROR_OUT_OF_MEMORY;
	pool = pool ?: chosen[s->handle.ctx->card] ?: default_pool(s->handle.ctx->card);
	needed = round_up(pool->used + size, POOL_CHUNK);
	if (needed > pool->reserved) {
		TRY(card_charge(pool->card, needed - pool->reserved));
		pool->reserved = needed;
	}
	range.pool = pool;
	range.card = pool->card == HOST ? 0 : pool->card;
	TRY(backing_new(-1, size, pool->card, 0, &range.backing));
	pool->used += size;
	*ptr = range_add(range)->base;
	return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *ptr, size_t size, CUstream s)
{
	ENTER();
	TRY(failure_if_due());
	return allocate(ptr, size, NULL, s);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream s)
{
	ENTER();
	TRY(failure_if_due());
	REQUIRE(pool);
	TRY(handle_check(pool));
	return allocate(ptr, size, pool, s);
}

/* A pool that was destroyed goes with its last block. */
void pool_free(struct range *range)
{
	CUmemoryPool pool = range->pool;

	if (pool)
		*(range->freed ? &pool->leaving : &pool->used) -= range->size;
	if (pool && range->freed && !pool->handle.dead)
		pool->unseen += range->size;
	range_remove(range);
	if (pool && pool->handle.dead)
		trim(pool, 0);
}

static void run_free(const struct work *work)
{
	pool_free(work->object);
}

/* It takes plain allocations too. */
CUresult cuMemFreeAsync(CUdeviceptr ptr, CUstream s)
{
	struct range *range;

	ENTER();
	TRY(stream_use(&s));
	if (!ptr)
		return CUDA_SUCCESS;
	range = range_find(ptr);
	REQUIRE(range && range->base == ptr);
	if (range->kind == GRAPH)
		return graph_free(s, range);
	REQUIRE(!s->capture && !range->freed && (range->kind == POOLED || range->kind == PLAIN));
	range->freed = true;
	range->ctx = NULL; /* the queued free has it now */
	if (range->pool) {
		range->pool->used -= range->size;
		range->pool->leaving += range->size;
	}
	stream_submit(s, (struct work){ .run = run_free, .object = range });
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice card)
{
	ENTER();
	TRY(capture_check_unsafe());
	TRY(card_check(card));
	*pool = default_pool(card);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice card)
{
	ENTER();
	TRY(capture_check_unsafe());
	TRY(card_check(card));
	*pool = chosen[card] ?: default_pool(card);
	return CUDA_SUCCESS;
}

CUresult cuDeviceSetMemPool(CUdevice card, CUmemoryPool pool)
{
	ENTER();
	TRY(handle_check(pool));
	REQUIRE(card >= 0 && pool->card == card);
	chosen[card] = pool;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props)
{
	bool on_card = props->location.type == CU_MEM_LOCATION_TYPE_DEVICE;

	ENTER();
	REQUIRE(!on_card || !card_check(props->location.id));
	*pool = pool_new(on_card ? props->location.id : HOST);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	ENTER();
	REQUIRE(pool && (pool->card == HOST || pool != defaults[pool->card]));
	TRY(handle_destroy(pool));
	if (pool->card != HOST && chosen[pool->card] == pool)
		chosen[pool->card] = NULL;
	trim(pool, 0);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
	ENTER();
	TRY(handle_check(pool));
	trim(pool, keep);
	return CUDA_SUCCESS;
}

/* A copy reaches a pool's blocks from any card, and there are no kernels. */
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)
{
	ENTER();
	for (size_t i = 0; i < count; i++)
		TRY(card_check(access[i].location.id));
	return handle_check(pool);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	ENTER();
	TRY(handle_check(pool));
	REQUIRE(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
	pool->threshold = *(cuuint64_t *)value;
	return CUDA_SUCCESS;
}

/* NVIDIA does not say which questions a capture allows, so here it allows none about pools. */
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	ENTER();
	TRY(capture_check_unsafe());
	TRY(handle_check(pool));
	if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
		*(cuuint64_t *)value = pool->threshold;
	else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
		*(cuuint64_t *)value = pool->reserved;
	else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
		*(cuuint64_t *)value = pool->used;
	else
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}
