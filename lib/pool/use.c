// SPDX-License-Identifier: MIT
#include "pool/use.h"

#include "pool/lane.h"
#include "pool/pending.h"
#include "sys/containers/array.h"
#include "sys/observer.h"
#include "sys/size.h"

static const struct pool *pool_at(const void *ptr)
{
	struct block *block = block_lock_at((uintptr_t)ptr);
	const struct pool *pool;

	if (!block)
		return NULL;
	pool = block_pool(block);
	block_unlock(block);
	return pool;
}

struct fence fence_in_graph(struct pool *graph_pool, const void *ptr, struct fence fence)
{
	if (!graph_pool || pool_at(ptr) == graph_pool)
		return fence;
	fence.timeline = graph_pool->lifetime;
	spin_lock(&fence.timeline->lock);
	fence.seq = timeline_issue(fence.timeline);
	spin_unlock(&fence.timeline->lock);
	return fence;
}

static int use_fence(struct account *account, const void *ptr, cumoor_stream s, struct fence *fence)
{
	struct stream stream = { .timeline = lock_for_warm_path(account, s) };
	int err = stream.timeline ? 0 : stream_lock_any(account, s, &stream);

	if (err)
		return err;
	*fence = (struct fence){ stream.timeline, SEQ_UNTIL_FREE };
	if (!stream.timeline->attached)
		err = timeline_fence(stream.timeline, stream.handle, &fence->seq);
	spin_unlock(&stream.timeline->lock);
	if (!err)
		*fence = fence_in_graph(stream.graph_pool, ptr, *fence);
	return err;
}

int use_until(const void *ptr, struct fence fence)
{
	struct block *block = block_lock_at((uintptr_t)ptr);
	struct claims *claims;
	uint64_t trace_id;
	int err;

	if (!block)
		return fail(-EINVAL, "cumoor_use: %p is in no live block", ptr);
	err = claims_get(block, 0, &claims);
	if (!err) {
		fence_set_prune(&claims->fences);
		err = fence_set_add(&claims->fences, fence);
	}
	trace_id = err ? 0 : claims->trace_id;
	block_unlock(block);
	if (trace_id)
		observer.used(trace_id, fence.timeline->number);
	return err;
}

int cumoor_use(struct cumoor_device *dev, void *ptr, cumoor_stream s)
{
	struct account *account;
	struct fence fence;
	int err = dev ? account_get(dev, &account) : fail_null();

	if (err || !ptr)
		return err;
	err = use_fence(account, ptr, s, &fence);
	return err ? err : use_until(ptr, fence);
}

int range_check(const void *ptr, size_t size)
{
	struct block *block = block_lock_at((uintptr_t)ptr);
	bool suspended;
	size_t room;

	if (!block)
		return (uintptr_t)ptr + size < size
			       ? fail(-EINVAL, "%s bytes at %p wrap around", COUNT(size), ptr)
			       : 0;
	room = block_end(block) - (uintptr_t)ptr;
	suspended = block_is_suspended(block);
	block_unlock(block);
	if (suspended)
		return fail_suspended(ptr);
	if (size > room)
		return fail(-EINVAL, "%s bytes at %p run past their block, which ends after %s",
			    COUNT(size), ptr, COUNT(room));
	return 0;
}

bool range_is_pooled_pinned(const void *ptr)
{
	const struct pool *pool = pool_at(ptr);

	return pool && !pool->account->dev;
}

bool range_is_pooled_device(const void *ptr)
{
	const struct pool *pool = pool_at(ptr);

	return pool && pool->account->dev;
}

int block_refs_add(struct block_refs *refs, const void *ptr)
{
	struct claims *claims;
	struct block *block;
	int err;

	if ((uintptr_t)ptr >= refs->last_start && (uintptr_t)ptr < refs->last_end)
		return 0;
	if (array_grow_bytes(&refs->items, &refs->room, refs->count, sizeof(struct claims *)))
		return -ENOMEM;
	block = block_lock_at((uintptr_t)ptr);
	if (!block)
		return 0;
	err = claims_get(block, 0, &claims);
	if (!err) {
		claims->refs++;
		refs->items[refs->count++] = claims;
		refs->last_start = block->addr;
		refs->last_end = block_end(block);
	}
	block_unlock(block);
	return err;
}

void block_refs_drop(struct block_refs *refs)
{
	for (size_t i = 0; i < refs->count; i++)
		refs->items[i]->refs--;
	free(refs->items);
	*refs = (struct block_refs){ 0 };
}
