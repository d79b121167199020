// SPDX-License-Identifier: MIT
/* Pinned pools: one for each NUMA node, under one limit. */

#include "memory/pinned.h"

#include "place/place.h"
#include "pool/alloc.h"
#include "sys/topology.h"

static struct pool *_Atomic pools[CPU_SETSIZE][2]; /* by node, and whether inherited */

static int pool_for_node(struct account *account, int node, bool inherited, struct pool **pool)
{
	struct pool *_Atomic *slot = &pools[node][inherited];
	int err = 0;

	*pool = *slot;
	if (*pool)
		return 0;
	account_lock(account);
	*pool = *slot;
	if (!*pool)
		err = pool_open(account, 0, node, pool);
	if (!err)
		(*pool)->inherited = inherited;
	*slot = *pool;
	account_unlock(account);
	return err;
}

static int alloc_on_node(int node, bool inherited, size_t size, void **ptr)
{
	struct pool *pool;
	struct account *account;
	unsigned int place;
	int err;

	*ptr = NULL;
	err = account_get(NULL, &account);
	if (err || !size)
		return err;
	if (unlikely(pinned_has_unregistered))
		err = pinned_regions_register(account->memory);
	if (!err)
		err = pool_for_node(account, topology_usable_node(node), inherited, &pool);
	if (err)
		return err;
	place = place_of_caller(size);
	spin_lock(&pool->lifetime->lock);
	err = alloc_on(pool, &(struct stream){ .timeline = pool->lifetime }, size, place, ptr);
	spin_unlock(&pool->lifetime->lock);
	return err;
}

int cumoor_pinned_alloc(int node, size_t size, void **ptr)
{
	return ptr ? alloc_on_node(node, false, size, ptr) : fail_null();
}

int cumoor_pinned_alloc_near(struct cumoor_device *dev, size_t size, void **ptr)
{
	return dev ? cumoor_pinned_alloc(dev->info.node, size, ptr) : fail_null();
}

int cumoor_pinned_alloc_shared(struct cumoor_device *dev, size_t size, void **ptr)
{
	return dev && ptr ? alloc_on_node(dev->info.node, true, size, ptr) : fail_null();
}

int cumoor_pinned_free(void *ptr)
{
	struct account *account;
	int err = ptr ? account_get(NULL, &account) : 0;

	return err || !ptr ? err : free_after(account, ptr, (struct fence){ 0 });
}
