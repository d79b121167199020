// SPDX-License-Identifier: MIT
#include "pool/account.h"

#include <dlfcn.h>
#include <string.h>

#include "platform/cuda/libcuda.h"
#include "sys/containers/array.h"
#include "sys/lock.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/thread.h"

#define CONTENTION_WINDOW_NS (10 * NS_PER_MS)
#define CONTENTION_HANDOVERS 16

struct account *_Atomic pinned_account;

static void *zalloc_aligned(size_t size, size_t alignment)
{
	void *memory;

	return posix_memalign(&memory, alignment, size) ? NULL : memset(memory, 0, size);
}

size_t arena_page_size(const struct arena *arena)
{
	const struct account *account = arena->pool->account;
	size_t size = arena->kind == ARENA_SMALL ? SMALL_PAGE : account->memory->page_size;

	return arena->pool->plain ? size : round_up(size, account->dev->info.granularity);
}

/*
 * NCCL registers the pages around a captured collective's buffers, and finds them again by address,
 * which after a move has other pages.
 */
static void stop_nccl_registering(void)
{
	setenv("NCCL_GRAPH_REGISTER", "0", false);
}

/* A live block of a mixed pool counts too, because a later capture may use it. */
static bool has_kept_memory(const struct timeline *timeline)
{
	for (const struct lane *lane = timeline->lanes; lane; lane = lane->next)
		if (lane->keeper || (lane->used && lane->pool->mixed))
			return true;
	return false;
}

/*
 * MPI moves device memory by classic IPC, which only the layer can give to pages. Linking it proves
 * little, since some builds of PyTorch do.
 */
static bool mpi_needs_plain_pool(void)
{
	struct rank rank;

	return (!cumoor_layer_bypass || settings.layer == LAYER_OFF) && !settings.overflow &&
	       dlsym(RTLD_DEFAULT, "MPI_Init") && !rank_read(&rank) && rank.ranks != 1 &&
	       !rank.elastic;
}

static bool main_pool_is_plain(void)
{
	return settings.pool == POOL_AUTO ? mpi_needs_plain_pool() : settings.pool == POOL_PLAIN;
}

static int account_new(struct memory *memory, struct account **out)
{
	struct cumoor_device *dev = memory->dev;
	struct account *account = zalloc_aligned(sizeof(*account), CACHE_LINE);
	unsigned int flags = dev && main_pool_is_plain() ? CUMOOR_POOL_PLAIN : 0;
	int err = 0;

	if (!account)
		return fail_no_memory();
	account->dev = dev;
	account->memory = memory;
	list_init(&account->pools);
	list_init(&account->roster.awake);
	list_init(&account->roster.asleep);
	list_init(&account->pending);
	list_init(&account->retiring);
	list_init(&account->captures);
	if (dev)
		err = gc_get(dev, &account->gc);
	if (dev && !err)
		err = pool_open(account, flags, -1, &account->main);
	if (err) {
		free(account);
		return err;
	}
	if (dev)
		account->gc->must_stay = has_kept_memory;
	if (dev && !account->main->plain)
		stop_nccl_registering();
	*out = account;
	return 0;
}

int account_get(struct cumoor_device *dev, struct account **account)
{
	struct account *_Atomic *slot = dev ? &dev->account : &pinned_account;
	struct memory *memory;
	int err = memory_get(dev, &memory);

	*account = *slot;
	if (likely(err || *account))
		return err;
	mutex_lock(&memory->lock);
	*account = *slot;
	if (!*account)
		err = account_new(memory, account);
	*slot = *account;
	mutex_unlock(&memory->lock);
	return err;
}

bool account_contended(struct account *account)
{
	uint64_t self = thread_serial();
	bool handover = self != account->last_thread;
	uint64_t now;

	assert_account_locked(account);
	if (!handover && account->handovers <= CONTENTION_HANDOVERS)
		return false;
	now = now_ns();
	if (now - account->window_ns > CONTENTION_WINDOW_NS) {
		account->window_ns = now;
		account->handovers = 0;
	}
	account->last_thread = self;
	account->handovers += handover;
	return account->handovers > CONTENTION_HANDOVERS;
}

static struct pool *pool_new(struct account *account)
{
	struct pool *pool = zalloc_aligned(sizeof(*pool), POOL_ALIGN);

	if (!pool)
		return NULL;
	pool->lifetime = timeline_new(NULL);
	if (!pool->lifetime) {
		free(pool);
		return NULL;
	}
	pool->account = account;
	list_init(&pool->lanes);
	for (int kind = 0; kind < ARENAS; kind++) {
		struct arena *arena = &pool->arenas[kind];

		arena->pool = pool;
		arena->kind = kind;
		arena->vacant.arena = arena;
		list_init(&arena->regions);
	}
	list_append(&account->pools, &pool->link);
	return pool;
}

static struct pool *pool_find_unused(struct account *account)
{
	struct pool *pool;

	list_for_each(pool, &account->pools, link)
		if (pool->state == POOL_UNUSED)
			return pool;
	return NULL;
}

int pool_open(struct account *account, unsigned int flags, int node, struct pool **out)
{
	struct pool *pool = pool_find_unused(account);

	assert_account_locked(account);
	if (!pool)
		pool = pool_new(account);
	if (!pool)
		return fail_no_memory();
	pool->state = POOL_OPEN;
	pool->exact = flags & CUMOOR_POOL_EXACT;
	pool->plain = flags & CUMOOR_POOL_PLAIN || pool->exact || !account->dev ||
		      !account->dev->info.granularity;
	pool->fixed = flags & CUMOOR_POOL_FIXED;
	pool->mixed = flags & CUMOOR_POOL_MIXED;
	pool->node = node;
	/* A program may have hundreds of sub-pools with one block each, to record graphs in. */
	pool->large_request = account->main ? max_u64(account->memory->page_size / 2, SMALL_REQUEST)
					    : SMALL_REQUEST;
	pool->handle = (struct cumoor_pool *)((uintptr_t)pool + ++pool->openings);
	*out = pool;
	return 0;
}

int fail_no_pool(const struct cumoor_pool *handle)
{
	return handle ? fail(-EINVAL, "the sub-pool is destroyed already") : fail_null();
}

static struct lane *lane_new(struct pool *pool, struct timeline *timeline)
{
	struct lane *lane = zalloc_aligned(sizeof(*lane), CACHE_LINE);

	if (!lane)
		return NULL;
	lane->pool = pool;
	lane->timeline = timeline;
	for (int kind = 0; kind < ARENAS; kind++) {
		lane->heaps[kind].timeline = timeline;
		lane->heaps[kind].lane = lane;
		lane->heaps[kind].arena = &pool->arenas[kind];
	}
	list_append(&pool->lanes, &lane->link);
	return lane;
}

static int lane_add(struct pool *pool, struct timeline *timeline, struct lane **out)
{
	struct account *account = pool->account;
	struct lane **place = &timeline->lanes, *lane;

	if (array_grow_bytes(&account->timelines, &account->timeline_room, account->timeline_count,
			     sizeof(struct timeline *)))
		return -ENOMEM;
	lane = lane_new(pool, timeline);
	if (!lane)
		return fail_no_memory();
	if (!timeline->lanes)
		account->timelines[account->timeline_count++] = timeline;

	spin_lock(&timeline->lock);
	while (*place && pool != account->main)
		place = &(*place)->next;
	lane->next = *place;
	*place = lane;
	spin_unlock(&timeline->lock);
	*out = lane;
	return 0;
}

void lane_keep(struct lane *lane)
{
	if (lane->pool->mixed && lane->pool->captured && !lane->keeper)
		lane->keeper = keeper_of(lane->timeline->links[BY_ID].key);
}

/* A capture's lanes are the graph's, and what they have may pass to their stream's other lanes. */
static bool may_get_graphs_memory(const struct pool *pool, const struct timeline *timeline)
{
	const struct lane *lane;

	list_for_each(lane, &pool->lanes, link)
		if (lane->keeper == keeper_of(timeline->links[BY_ID].key))
			return true;
	return !timeline->gc;
}

int lane_get(struct pool *pool, struct timeline *timeline, struct lane **lane)
{
	int err;

	assert_account_locked(pool->account);
	*lane = lane_find(pool, timeline);
	err = *lane ? 0 : lane_add(pool, timeline, lane);
	if (!err && pool->mixed && may_get_graphs_memory(pool, timeline))
		lane_keep(*lane);
	return err;
}
