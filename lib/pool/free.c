// SPDX-License-Identifier: MIT
/* Freeing: into the stream's own lane at once, or onto the pending list. */

#include <string.h>

#include "gc/defer.h"
#include "platform/cuda/libcuda.h"
#include "platform/pause.h"
#include "pool/alloc.h"
#include "pool/lane.h"
#include "pool/pending.h"
#include "pool/use.h"
#include "sys/observer.h"
#include "sys/settings.h"

#define POISON_PAUSE_NS (100 * NS_PER_US)

/* The block at @ptr, if it is in a lane of the locked @timeline and nobody else has a claim. */
static always_inline struct block *own_block(const struct timeline *timeline, const void *ptr,
					     struct block *_Atomic **entry)
{
	const struct heap *heap;
	struct block *block;

	*entry = addrmap_lookup((uintptr_t)ptr);
	block = likely(*entry) ? **entry : NULL;
	heap = likely(block) ? block_heap(block) : NULL;
	if (unlikely(!heap || heap->timeline != timeline))
		return NULL;
	if (unlikely(block->addr != (uintptr_t)ptr || block->state != BLOCK_LIVE || block->claims))
		return NULL;
	return block;
}

/* @seq is from lanes_seq(). */
static always_inline void free_own(struct block *block, struct block *_Atomic *entry, uint64_t seq)
{
	struct heap *heap = block_heap(block);

	lane_uncommit(heap, block, entry);
	heap_put(heap, block, seq);
}

static int lock_for_free(const struct account *account, void *ptr, struct block **out)
{
	struct block *block = block_lock_at((uintptr_t)ptr);
	const struct account *owner = block ? block_pool(block)->account : NULL;
	int err;

	if (!block)
		return fail(-EINVAL, "cannot free %p: it was freed already, or is not cumoor's",
			    ptr);
	if (block->addr != (uintptr_t)ptr)
		err = fail(-EINVAL, "cannot free %p: it is inside the block at %p", ptr,
			   (void *)block->addr);
	else if (owner == account)
		err = 0;
	else if (owner->dev)
		err = fail(-EINVAL, "cannot free %p here: it is device %d's", ptr,
			   owner->dev->index);
	else
		err = fail(-EINVAL, "cannot free %p here: it needs cumoor_pinned_free", ptr);
	if (err)
		block_unlock(block);
	*out = block;
	return err;
}

/* The uses that last until the free end here. A stream detached since has recorded its last. */
static void close_uses(struct fence_set *uses)
{
	for (size_t i = 0; i < uses->count; i++) {
		struct timeline *timeline = uses->fences[i].timeline;

		if (uses->fences[i].seq != SEQ_UNTIL_FREE)
			continue;
		spin_lock(&timeline->lock);
		uses->fences[i].seq = timeline_now(timeline);
		spin_unlock(&timeline->lock);
	}
}

/*
 * During a capture the legacy stream's fences may be stuck, and device fences are. A block that
 * waits for one must not merge with its lane's idle memory, which the capture may need.
 */
static bool may_be_stuck(const struct timeline *timeline)
{
	const struct gc *gc = timeline->gc;

	return gc && gc->announced && (timeline == gc->legacy || timeline->device_seq);
}

/* Whether @fence, on the block's own timeline or passed, is all that it has to wait for. */
static bool waits_only_for(const struct block *block, struct fence fence)
{
	const struct timeline *own = block_heap(block)->timeline;
	struct claims *claims = block->claims;

	if (fence.seq && (fence.timeline != own || may_be_stuck(own)))
		return false;
	if (!claims)
		return true;
	fence_set_prune(&claims->fences);
	for (size_t i = 0; i < claims->fences.count; i++)
		if (claims->fences.fences[i].timeline != own || !fence.seq)
			return false;
	return !claims->refs && claims->suspension == RUNNING;
}

static void free_at_once(const struct account *account, struct block *block, uint64_t seq)
{
	if (!account->dev && settings.poison)
		memset((void *)block->addr, POISON_BYTE, block->size);
	free_own(block, addrmap_entry(block->addr, block->size),
		 max_u64(block->seq, lanes_seq(block_heap(block)->timeline, seq)));
}

/* Its claims have room for two more fences. */
static void hold_until(struct block *block, struct fence fence)
{
	struct fence_set *fences = &block->claims->fences;

	lane_uncommit(block_heap(block), block, addrmap_entry(block->addr, block->size));
	block->state = BLOCK_HELD;
	if (fence.timeline == block_heap(block)->timeline && seq_is_device(fence.seq))
		block->seq = fence.seq;
	else
		fence_set_add(fences, fence);
	/* Its own stream need not wait for a device fence, so that stays with the block. */
	if (!seq_is_device(block->seq))
		fence_set_add(fences, block_fence(block));
}

/* Before anybody can have the block again. Its lock is let go meanwhile. */
static void record_free(struct account *account, struct block *block, struct fence fence)
{
	struct timeline *own = block_heap(block)->timeline;
	uint64_t id = block->claims->trace_id;

	block->claims->trace_id = 0;
	timeline_unlock_awhile(own);
	observer.freed(id, fence.timeline->number,
		       fence.timeline == own && seq_is_device(fence.seq));
	timeline_relock(own);
	lanes_wake(account, own);
}

/* Likewise. */
static void tell_layer(struct account *account, struct block *block)
{
	struct timeline *own = block_heap(block)->timeline;

	block->claims->exposed = false;
	timeline_unlock_awhile(own);
	cumoor_layer_reuse((void *)block->addr, block->size);
	timeline_relock(own);
	lanes_wake(account, own);
}

/* On the block's own timeline, @fence may be a device fence. */
static int free_and_unlock(struct account *account, struct block *block, struct fence fence)
{
	struct timeline *own = block_heap(block)->timeline;
	struct claims *claims = block->claims;
	int err;

	if (claims && claims->trace_id)
		record_free(account, block, fence);
	if (claims && claims->exposed)
		tell_layer(account, block);
	if (waits_only_for(block, fence)) {
		free_at_once(account, block, fence.seq);
		spin_unlock(&own->lock);
		if (claims)
			claims_free(claims);
		return 0;
	}
	err = claims_get(block, 2, &claims);
	if (!err)
		hold_until(block, fence);
	spin_unlock(&own->lock);
	if (err)
		return err;
	close_uses(&claims->fences);
	pending_add(account, claims);
	return 0;
}

int free_after(struct account *account, void *ptr, struct fence fence)
{
	struct block *block;
	int err = lock_for_free(account, ptr, &block);

	return err ? err : free_and_unlock(account, block, fence);
}

void free_untouched(struct cumoor_device *dev, void *ptr)
{
	free_after(dev->account, ptr, (struct fence){ dev->gc->legacy, 0 });
}

/* All that a block's free must wait for. -EAGAIN while a request writes to it, -EBUSY in a graph.
 */
static int block_fences(struct account *account, void *ptr, struct fence_set *set, size_t *size)
{
	const struct claims *claims;
	struct block *block;
	int err = lock_for_free(account, ptr, &block);

	if (err)
		return err;
	claims = block->claims;
	*size = block->size;
	if (block_pool(block)->captured || (claims && claims->suspension != RUNNING))
		err = -EBUSY;
	else
		err = claims && claims->refs ? -EAGAIN : fence_set_add(set, block_fence(block));
	if (claims && !err)
		err = fence_set_merge(set, &claims->fences);
	block_unlock(block);
	close_uses(set);
	return err;
}

/* Overwrite the block on @s, after its rightful users. A graph's or a suspended one is spared. */
static int poison(struct account *account, void *ptr, cumoor_stream s)
{
	struct fence_set users = { 0 };
	uint64_t capture;
	size_t size = 0;
	int err = device_call(account->dev, stream_capture, s, &capture);

	if (err || capture)
		return err;
	PAUSE_SCOPE();
	while ((err = block_fences(account, ptr, &users, &size)) == -EAGAIN)
		sleep_ns(POISON_PAUSE_NS);
	if (!err)
		err = fence_set_wait_on(&users, account->dev, s);
	if (!err)
		err = device_call(account->dev, fill, ptr, POISON_BYTE, size, s);
	fence_set_free(&users);
	return err == -EBUSY ? 0 : err;
}

static int free_on(struct account *account, cumoor_stream s, void *ptr)
{
	struct block *_Atomic *entry;
	struct block *block = NULL;
	struct stream stream;
	struct fence fence;
	int err = stream_lock_any(account, s, &stream);

	if (err)
		return err;
	fence.timeline = stream.timeline;
	err = timeline_fence(fence.timeline, stream.handle, &fence.seq);
	if (!err && !stream.graph_pool && fence.timeline->awake && !may_be_stuck(fence.timeline))
		block = own_block(fence.timeline, ptr, &entry);
	if (block)
		free_own(block, entry, lanes_seq(fence.timeline, fence.seq));
	spin_unlock(&fence.timeline->lock);
	if (!err && !block)
		err = free_after(account, ptr, fence_in_graph(stream.graph_pool, ptr, fence));
	return err || stream.graph_pool ? err : defer_run_at_times(account->gc);
}

static noinline int free_generally(struct cumoor_device *dev, void *ptr, cumoor_stream s)
{
	struct account *account;
	int err;

	if (!ptr)
		return 0;
	err = dev ? account_get(dev, &account) : fail(-EINVAL, "cumoor_free: the device is NULL");
	/* Poison needs a stream, and the legacy stream cannot be used during every capture. */
	if (!err && unlikely(settings.poison) && s == CUMOOR_STREAM_ALL &&
	    !account->gc->announced) {
		err = cumoor_use(dev, ptr, s);
		s = CUMOOR_STREAM_LEGACY;
	}
	if (!err && unlikely(settings.poison) && s != CUMOOR_STREAM_ALL)
		err = poison(account, ptr, s);
	return err ? err : free_on(account, s, ptr);
}

int cumoor_free(struct cumoor_device *dev, void *ptr, cumoor_stream s)
{
	struct timeline *timeline = lock_for_warm_path(likely(dev) ? dev->account : NULL, s);
	struct block *_Atomic *entry;
	struct block *block;

	if (!timeline)
		return free_generally(dev, ptr, s);
	block = own_block(timeline, ptr, &entry);
	if (likely(block))
		free_own(block, entry, lanes_seq(timeline, timeline_issue(timeline)));
	spin_unlock(&timeline->lock);
	return likely(block) ? defer_run_at_times(timeline->gc) : free_generally(dev, ptr, s);
}

/* A capture's timelines pass from stream to stream, and so do others when there are many. */
static bool lane_keeps_its_stream(const struct lane *lane)
{
	return lane->timeline->gc && lane->binding == lane->timeline->bindings;
}

int cumoor_free_cached(struct cumoor_device *dev, void *ptr)
{
	struct account *account;
	struct block *block;
	struct lane *lane;
	int err;

	if (!ptr)
		return 0;
	err = dev ? account_get(dev, &account) : fail_null();
	if (!err)
		err = device_fence_check(dev) ?: lock_for_free(account, ptr, &block);
	if (err)
		return err;
	lane = block_heap(block)->lane;
	if (unlikely(!lane_keeps_its_stream(lane) || settings.poison)) {
		block_unlock(block);
		return free_generally(dev, ptr, CUMOOR_STREAM_ALL);
	}
	err = free_and_unlock(account, block,
			      (struct fence){ lane->timeline, lanes_device_seq(lane->timeline) });
	return err ? err : defer_run_at_times(account->gc);
}
