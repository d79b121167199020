// SPDX-License-Identifier: MIT
#include "pool/spare.h"

#include "pool/reclaim.h"

/* The ceilings give the peak at no cost to the warm path, so a restart lowers them. */
struct demand account_demand(struct account *account, bool restart)
{
	struct demand demand = { 0 };
	uint64_t used = 0, ceilings = 0;
	const struct pool *pool;
	struct lane *lane;

	lanes_lock_all(account);
	account_for_each_lane(pool, lane, account) {
		used += lane->used;
		ceilings += lane->ceiling;
		demand.changes += lane->allocations + lane->frees;
		if (restart)
			lane->ceiling = lane->used;
	}
	lanes_unlock_all(account);
	demand.least = max_u64(excess(used, account->absent.bytes), account->kept);
	demand.peak = max_u64(ceilings, account->recent_peak);
	if (restart) {
		account->earlier_peak = max_u64(account->earlier_peak, ceilings);
		account->recent_peak = 0;
	}
	return demand;
}

static bool has_plain_regions(const struct account *account)
{
	const struct pool *pool;

	list_for_each(pool, &account->pools, link)
		if (pool->plain && pool->regions && !pool->captured)
			return true;
	return false;
}

/* Without a second round, memory_wait() takes nothing. */
bool account_settle(struct account *account, uint64_t patience_ns)
{
	uint64_t deadline = now_ns() + patience_ns;
	struct memory_wait wait = { 0 };

	account_lock(account);
	if (has_plain_regions(account) && account->dev->ops->event_record_all)
		fence_set_add(&wait.fences, device_fence(account->gc));
	do
		memory_wait(account, &wait, 0, 0);
	while (wait.waiting && now_ns() < deadline);
	account_unlock(account);
	memory_wait_free(&wait);
	return !wait.waiting && !gc_has_capture(account->gc);
}

bool device_settle(struct cumoor_device *dev, uint64_t patience_ns)
{
	uint64_t available;
	struct fence fence;
	struct gc *gc;

	/* A program without the layer may have reset its context unseen. */
	if (dev->ops->available(dev->ctx, &available) || gc_get(dev, &gc))
		return false;
	fence = dev->ops->event_record_all ? device_fence(gc) : (struct fence){ 0 };
	return !fence_poll_for(fence, patience_ns) && !gc_may_have_capture(gc);
}

/* Waiting takes blocks from their streams, and during a capture their fences may never pass. */
static bool may_wait(const struct account *account)
{
	return !account->gc || !gc_may_have_capture(account->gc);
}

void account_spare(struct account *account, uint64_t keep, bool settled, uint64_t patience_ns)
{
	unsigned int flags = settled ? 0 : RECLAIM_PAGES_ONLY;
	uint64_t deadline = now_ns() + patience_ns;
	struct memory_wait wait = { 0 };

	account_lock(account);
	keep = max_u64(keep, account->kept);
	while (account->memory->reserved > keep) {
		reclaim(account, keep, flags);
		if (account->memory->reserved <= keep || now_ns() >= deadline ||
		    !may_wait(account) || !memory_wait(account, &wait, keep, flags))
			break;
	}
	account_unlock(account);
	memory_wait_free(&wait);
}
