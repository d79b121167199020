// SPDX-License-Identifier: MIT
/* The public calls that bound, grow and shrink an account. */

#include "memory/registry.h"
#include "platform/pause.h"
#include "pool/alloc.h"
#include "pool/reclaim.h"
#include "pool/slow/search.h"

int cumoor_trim(struct cumoor_device *dev, uint64_t keep)
{
	struct account *account;
	int err = account_get(dev, &account);

	if (err)
		return err;
	account_lock(account);
	account_trim(account, keep);
	if (!dev)
		registry_shed_cache();
	account_unlock(account);
	return 0;
}

int cumoor_limit_set(struct cumoor_device *dev, uint64_t bytes)
{
	struct account *account;
	int err = account_get(dev, &account);

	if (err)
		return err;
	account_lock(account);
	memory_set_limit(account->memory, bytes);
	if (account->memory->reserved > bytes)
		account_trim(account, bytes);
	account_unlock(account);
	return 0;
}

/* What must stay reserved for @size bytes to be ready beside the live blocks. */
static uint64_t kept_for(struct account *account, uint64_t size)
{
	uint64_t used;

	lanes_lock_all(account);
	used = account_used(account);
	lanes_unlock_all(account);
	return min_u64(round_up(used + size, account->memory->page_size),
		       account->memory->reserved);
}

int cumoor_reserve(struct cumoor_device *dev, size_t bytes)
{
	struct slow_alloc alloc = { .asked = bytes, .size = round_up(bytes, BLOCK_ALIGN) };
	struct account *account;
	int err = dev ? account_get(dev, &account) : fail_null();

	if (err)
		return err;
	PAUSE_SCOPE();
	account_lock(account);
	/* It goes to the legacy stream's lane with no fence, so any stream can take it. */
	err = bytes > MAX_BLOCK ? -ENOSPC
				: lane_get(account->main, account->gc->legacy, &alloc.lane);
	if (!err && bytes)
		err = search_for_room(&alloc);
	if (!err && bytes)
		account->kept = max_u64(account->kept, kept_for(account, alloc.size));
	account_unlock(account);
	return err == -ENOSPC ? fail_full(account->main, bytes, alloc.over_budget) : err;
}

int cumoor_pressure_set(struct cumoor_device *dev, bool (*fn)(size_t size, void *data), void *data)
{
	struct account *account;
	int err = account_get(dev, &account);

	if (err)
		return err;
	account_lock(account);
	account->pressure = fn;
	account->pressure_data = data;
	account_unlock(account);
	return 0;
}
