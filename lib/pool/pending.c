// SPDX-License-Identifier: MIT
#include "pool/pending.h"

#include <string.h>

#include "pool/absent/absence.h"
#include "sys/settings.h"

/*
 * A device fence covers many frees, so with room to grow it is taken only for this much idle
 * memory, this share of the limit, or this many pending blocks.
 */
#define WORTH_DEVICE_FENCE (256 * MIB)
#define WORTH_SHARE 4
#define WORTH_BLOCKS 256

static struct claims *claims_new(size_t fences)
{
	struct claims *claims = calloc(1, sizeof(*claims));

	if (claims && fences && fence_set_reserve(&claims->fences, fences)) {
		free(claims);
		return NULL;
	}
	return claims;
}

int claims_get(struct block *block, size_t more, struct claims **claims)
{
	assert_held(&block_heap(block)->timeline->lock);
	if (!block->claims)
		block->claims = claims_new(0);
	*claims = block->claims;
	if (!*claims)
		return fail_no_memory();
	(*claims)->block = block;
	return more ? fence_set_reserve(&(*claims)->fences, more) : 0;
}

void claims_free(struct claims *claims)
{
	fence_set_free(&claims->fences);
	free(claims);
}

void pending_add(struct account *account, struct claims *claims)
{
	account_lock(account);
	list_append(&account->pending, &claims->link);
	account->pending_bytes += claims->block->size;
	account_unlock(account);
}

static int fences_of(const struct list *list, struct fence_set *set)
{
	const struct claims *claims;

	list_for_each(claims, list, link)
		if (fence_set_merge(set, &claims->fences))
			return -ENOMEM;
	return 0;
}

int pending_fences(const struct account *account, struct fence_set *set)
{
	int err = fences_of(&account->pending, set);

	assert_account_locked(account);
	return err ? err : fences_of(&account->retiring, set);
}

bool pending_has_refs(const struct account *account)
{
	const struct claims *claims;

	assert_account_locked(account);
	list_for_each(claims, &account->pending, link)
		if (claims->refs)
			return true;
	return false;
}

/* Free a pending block into @lane, whose stream is past its claims at @seq. */
static void hand_over(struct account *account, struct claims *claims, struct lane *lane,
		      uint64_t seq)
{
	struct block *block = claims->block;

	if (!account->dev && settings.poison)
		memset((void *)block->addr, POISON_BYTE, block->size);
	if (!seq && seq_is_device(block->seq) && block_heap(block)->timeline == lane->timeline)
		seq = block->seq;
	account->pending_bytes -= block->size;
	account_give(&lane->heaps[block_heap(block)->arena->kind], block, seq);
	list_remove(&claims->link);
	claims_free(claims);
}

/* The device fence, if any, that must pass before the block goes to another stream. */
static struct fence cached_fence(const struct block *block)
{
	return seq_is_device(block->seq) ? block_fence(block) : (struct fence){ 0 };
}

static bool may_cover(struct fence fence)
{
	return timeline_may_cover(fence.timeline, fence.seq);
}

/* A lane that has had a cached free takes a new device fence in the place of its stream's. */
static bool is_recordable(const struct lane *lane, struct fence fence)
{
	return fence.seq <= fence.timeline->recorded &&
	       (!lane->timeline->device_seq || may_cover(device_fence(lane->timeline->gc)));
}

/* The lane that a block can go to, now that it waits for at most @last; or NULL. */
static struct lane *lane_for(const struct block *block, struct fence last, struct lane *taker)
{
	struct lane *owner = block_heap(block)->lane;
	struct fence cached = cached_fence(block);

	/* What a capture holds up must not merge with idle memory that the capture may need. */
	if (!last.seq)
		return taker == owner || !cached.seq || may_cover(cached) ? owner : NULL;
	if (last.timeline == owner->timeline)
		return taker == owner || is_recordable(owner, last) ? owner : NULL;
	if (taker && last.timeline == taker->timeline && taker->pool == owner->pool &&
	    fence_passed(cached) && lane_may_lend(owner, taker))
		return taker;
	return NULL;
}

/* A device fence stays with the block, as it would in its lane. */
static void park(struct account *account, struct claims *claims)
{
	claims->block->state = BLOCK_PARKED;
	account->pending_bytes -= claims->block->size;
	list_remove(&claims->link);
	claims_free(claims);
}

/* True if any has been parked. */
static bool collect_blocks(struct account *account, struct lane *taker)
{
	struct claims *claims, *next;
	bool parked = false;

	lanes_lock_all(account);
	list_for_each_safe(claims, next, &account->pending, link) {
		const struct fence_set *left = &claims->fences;
		struct fence last = { 0 };
		struct lane *lane;

		fence_set_prune(&claims->fences);
		if (claims->refs || left->count > 1 || spares_stock(&account->spares, 2))
			continue;
		if (block_is_absent(claims->block)) {
			parked |= !left->count;
			if (!left->count)
				park(account, claims);
			continue;
		}
		if (left->count)
			last = left->fences[0];
		lane = lane_for(claims->block, last, taker);
		if (lane)
			hand_over(account, claims, lane, last.seq);
	}
	lanes_unlock_all(account);
	return parked;
}

bool block_is_retiring(const struct account *account, const struct block *block)
{
	const struct claims *claims;

	assert_account_locked(account);
	list_for_each(claims, &account->retiring, link)
		if (claims->block == block)
			return true;
	return false;
}

static bool destroy_unless_capturing(const struct account *account, struct arena_region *region)
{
	bool may;

	captures_hold_back();
	may = arena_region_may_be_freed(account);
	if (may)
		arena_region_destroy(region);
	captures_let_go();
	return may;
}

void retired_collect(struct account *account)
{
	struct claims *claims, *next;

	list_for_each_safe(claims, next, &account->retiring, link) {
		struct block *block = claims->block;
		struct arena_region *region;

		fence_set_prune(&claims->fences);
		if (claims->fences.count || spares_stock(&account->spares, 2))
			continue;
		region = arena_region_of(block);
		if (region->base.page_size) {
			pages_unmap(&region->base, block->addr, block->size);
			lanes_lock_all(account);
			account_give(&region->arena->vacant, block, 0);
			lanes_unlock_all(account);
		} else if (!destroy_unless_capturing(account, region)) {
			continue;
		}
		list_remove(&claims->link);
		claims_free(claims);
	}
}

uint64_t device_fence_worth(const struct account *account)
{
	return min_u64(WORTH_DEVICE_FENCE, account->memory->limit / WORTH_SHARE);
}

/* Only a free on CUMOOR_STREAM_ALL waits for one here, and that may wait for the whole device. */
static bool is_worth_a_device_fence(const struct account *account)
{
	const struct claims *claims;
	uint64_t count = 0, bytes = 0;

	list_for_each(claims, &account->pending, link) {
		if (!account->gc || !fence_set_find(&claims->fences, account->gc->all))
			continue;
		bytes += claims->block->size;
		if (++count == WORTH_BLOCKS || bytes >= device_fence_worth(account))
			return true;
	}
	return false;
}

/* Each stream is asked once, however many blocks wait for it. */
void pending_poll(struct account *account, bool may_fence_device)
{
	struct fence_set latest = { 0 };
	struct fence *device;

	pending_fences(account, &latest);
	device = account->gc ? fence_set_find(&latest, account->gc->all) : NULL;
	if (device && !may_fence_device)
		device->seq = min_u64(device->seq, device->timeline->recorded);
	fence_set_poll(&latest);
	fence_set_free(&latest);
}

void pending_collect(struct account *account, struct lane *taker)
{
	if (list_empty(&account->pending) && list_empty(&account->retiring))
		return;
	pending_poll(account, is_worth_a_device_fence(account));
	if (collect_blocks(account, taker))
		absences_tidy(account);
	retired_collect(account);
}

static int absorb(struct slow_alloc *alloc, struct claims *claims)
{
	struct account *account = alloc->lane->pool->account;
	struct timeline *timeline = alloc->lane->timeline;
	uint64_t seq;
	int err = spares_stock(&account->spares, 2);

	if (!err && block_heap(claims->block)->timeline != timeline)
		err = fence_wait_on(cached_fence(claims->block), account->dev, alloc->stream);
	for (size_t i = 0; i < claims->fences.count && !err; i++)
		if (claims->fences.fences[i].timeline != timeline)
			err = fence_wait_on(claims->fences.fences[i], account->dev, alloc->stream);
	if (err)
		return err;
	spin_lock(&timeline->lock);
	err = timeline_fence(timeline, alloc->stream, &seq);
	spin_unlock(&timeline->lock);
	if (err)
		return err;
	lanes_lock_all(account);
	hand_over(account, claims, alloc->lane, seq);
	lanes_unlock_all(account);
	return 0;
}

int pending_absorb(struct slow_alloc *alloc)
{
	struct pool *pool = alloc->lane->pool;
	struct claims *claims, *next;
	size_t absorbed = 0;

	list_for_each_safe(claims, next, &pool->account->pending, link) {
		size_t size = claims->block->size;
		int err;

		if (absorbed >= alloc->size)
			break;
		if (claims->refs || block_pool(claims->block) != pool ||
		    !lane_may_lend(block_heap(claims->block)->lane, alloc->lane) ||
		    block_is_absent(claims->block))
			continue;
		err = absorb(alloc, claims);
		if (err && err != -EBUSY)
			return err;
		absorbed += err ? 0 : size;
	}
	return absorbed ? 0 : -ENOSPC;
}

int retirements_prepare(struct list *prepared, size_t count)
{
	while (count--) {
		struct claims *claims = claims_new(1);

		if (!claims)
			return fail_no_memory();
		list_append(prepared, &claims->link);
	}
	return 0;
}

void retirements_free(struct list *prepared)
{
	struct claims *claims, *next;

	list_for_each_safe(claims, next, prepared, link)
		claims_free(claims);
}

void retire(struct list *prepared, struct block *block)
{
	struct claims *claims = container_of(prepared->next, struct claims, link);

	assert_lanes_locked(block_pool(block)->account);
	claims->block = block;
	fence_set_add(&claims->fences, block_fence(block));
	list_remove(&claims->link);
	list_append(&block_pool(block)->account->retiring, &claims->link);
}
