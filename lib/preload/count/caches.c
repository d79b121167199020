// SPDX-License-Identifier: MIT
#include "preload/count/caches.h"

#include <errno.h>
#include <stdlib.h>

#include "preload/captures.h"
#include "preload/count/claim.h"
#include "preload/count/count.h"

struct cache {
	CUmemoryPool pool; /* NULL for graphs, and for a pool that is destroyed but has blocks */
	bool graphs;
	enum cumoor_charge_kind kind;
	int card;
	struct cumoor_charge *charge;
	uint64_t live; /* in a pool's blocks, which have charges of their own */
	uint64_t used, reserved;
	bool over;	/* the limit, when it was last read */
	bool overgrown; /* since an allocation last asked: any thread may be the one to see it */
	LIST_ENTRY(cache) link;
};

_Atomic bool caches_have_graphs;

/* Comes before the library's locks. Under it the driver is asked, but does not wait. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, cache) all;
static _Atomic bool any_idle;

static void spare(int card, uint64_t keep);

static struct cache *find(CUmemoryPool pool, int card)
{
	struct cache *cache;

	LIST_FOREACH(cache, &all, link)
		if (pool ? cache->pool == pool : cache->graphs && cache->card == card)
			break;
	return cache;
}

static struct cache *add(struct cache like, const char *tag)
{
	struct cache *cache = malloc(sizeof(*cache));

	if (!cache || cumoor.charge_create(like.kind, like.card, tag, 0, &like.charge)) {
		free(cache);
		return NULL;
	}
	*cache = like;
	LIST_INSERT_HEAD(&all, cache, link);
	return cache;
}

/* A pool does not say where its memory is, but its blocks do. */
static struct cache *add_pool(CUmemoryPool pool, CUdeviceptr ptr)
{
	CUpointer_attribute which[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_IS_MANAGED,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL };
	struct cache like = { .pool = pool };
	unsigned int type = 0, managed = 0;
	void *values[] = { &type, &managed, &like.card };

	if (driver.cuPointerGetAttributes(ARRAY_SIZE(which), which, values, ptr))
		return NULL;
	if (managed)
		like.kind = CUMOOR_CHARGE_MANAGED;
	else
		like.kind =
			type == CU_MEMORYTYPE_HOST ? CUMOOR_CHARGE_PINNED : CUMOOR_CHARGE_DEVICE;
	cumoor.idle_set(spare);
	return add(like, NULL);
}

static void recount(struct cache *cache)
{
	cuuint64_t used = 0, reserved = cache->live;

	if (cache->graphs) {
		RELAXED(driver.cuDeviceGetGraphMemAttribute(
			cache->card, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
		RELAXED(driver.cuDeviceGetGraphMemAttribute(
			cache->card, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved));
	} else if (cache->pool) {
		RELAXED(driver.cuMemPoolGetAttribute(
			cache->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
	}
	/* What could not be given back has to stay, and refuses only further growth. */
	if (used != cache->used || reserved != cache->reserved || cache->over) {
		int err = cumoor.charge_set(cache->charge, used, reserved);

		cache->over = err == -ENOMEM || err == -EDQUOT;
		cache->overgrown |= cache->over;
	}
	cache->used = used;
	cache->reserved = reserved;
	if (reserved > cache->live)
		any_idle = true;
}

static void recount_all(void)
{
	struct cache *cache;

	any_idle = false;
	LIST_FOREACH(cache, &all, link)
		recount(cache);
}

static void recount_or_free(struct cache *cache)
{
	if (cache->pool || cache->live) {
		recount(cache);
		return;
	}
	LIST_REMOVE(cache, link);
	cumoor.charge_destroy(cache->charge);
	free(cache);
}

struct cache *cache_hold_block(CUmemoryPool pool, CUdeviceptr ptr, size_t size)
{
	struct cache *cache;

	pthread_mutex_lock(&lock);
	cache = find(pool, -1) ?: add_pool(pool, ptr);
	if (cache)
		cache->live += size;
	pthread_mutex_unlock(&lock);
	return cache;
}

void cache_drop_block(struct cache *cache, size_t size)
{
	pthread_mutex_lock(&lock);
	cache->live -= size;
	any_idle = true;
	if (!cache->pool)
		recount_or_free(cache);
	pthread_mutex_unlock(&lock);
}

struct cumoor_charge *cache_charge_block(const struct cache *cache, size_t size)
{
	struct cumoor_charge *charge = NULL;

	if (!cumoor.charge_create(cache->kind, cache->card, "cuMemAllocAsync", 0, &charge))
		cumoor.charge_set(charge, size, 0);
	return charge;
}

void caches_add_graphs(int card)
{
	pthread_mutex_lock(&lock);
	if (!find(NULL, card))
		add((struct cache){ .graphs = true, .kind = CUMOOR_CHARGE_DEVICE, .card = card },
		    "graphs");
	caches_have_graphs = true;
	pthread_mutex_unlock(&lock);
}

uint64_t caches_graph_bytes(int card)
{
	const struct cache *cache;
	uint64_t bytes;

	pthread_mutex_lock(&lock);
	cache = find(NULL, card);
	bytes = cache ? cache->reserved : 0;
	pthread_mutex_unlock(&lock);
	return bytes;
}

static bool fits(struct cache *cache)
{
	bool fit;

	recount(cache);
	fit = !cache->overgrown;
	cache->overgrown = false;
	return fit;
}

bool cache_fits(struct cache *cache)
{
	bool fit;

	pthread_mutex_lock(&lock);
	fit = fits(cache);
	pthread_mutex_unlock(&lock);
	return fit;
}

bool caches_of_graphs_fit(void)
{
	struct cache *cache;
	bool fit = true;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(cache, &all, link)
		fit &= !cache->graphs || fits(cache);
	pthread_mutex_unlock(&lock);
	return fit;
}

CUresult cache_claim_growth(CUmemoryPool pool, int card, bool named, size_t size,
			    struct cumoor_charge **charge)
{
	enum cumoor_charge_kind kind = CUMOOR_CHARGE_DEVICE;
	const struct cache *cache;
	uint64_t growth = named ? 0 : size;

	*charge = NULL;
	pthread_mutex_lock(&lock);
	cache = find(pool, -1);
	if (cache) {
		kind = cache->kind;
		card = cache->card;
		growth = excess(size, excess(cache->reserved, cache->live));
	}
	pthread_mutex_unlock(&lock);
	/* Even a claim of nothing is refused, if a budget applies and the card cannot be counted.
	 */
	return growth || !cache || layer_refuses ? claim_room(kind, card, NULL, growth, charge)
						 : CUDA_SUCCESS;
}

uint64_t cache_card_growth(CUmemoryPool pool, size_t size)
{
	const struct cache *cache;
	uint64_t growth = size;

	pthread_mutex_lock(&lock);
	cache = find(pool, -1);
	if (cache && cache->kind != CUMOOR_CHARGE_DEVICE)
		growth = 0;
	else if (cache)
		growth = excess(size, excess(cache->reserved, cache->live)) ?: SOME_BYTES;
	pthread_mutex_unlock(&lock);
	return growth;
}

static bool has_idle(const struct cache *cache, enum cumoor_charge_kind kind, int card)
{
	return cache->kind == kind && (kind == CUMOOR_CHARGE_PINNED || cache->card == card) &&
	       cache->reserved > cache->live && (cache->pool || cache->graphs);
}

/* The driver gives back only what the host has seen freed, so as when its card is full, it waits.
 */
bool caches_give_way(enum cumoor_charge_kind kind, int card)
{
	struct cache *cache;
	struct place place;
	bool idle = false;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(cache, &all, link)
		idle |= has_idle(cache, kind, card);
	pthread_mutex_unlock(&lock);
	if (!idle)
		return false;
	if (place_of_thread(&place))
		wait_unless_capturing(place.context);
	pthread_mutex_lock(&lock);
	LIST_FOREACH(cache, &all, link) {
		if (has_idle(cache, kind, card) && cache->graphs)
			RELAXED(driver.cuDeviceGraphMemTrim(cache->card));
		else if (has_idle(cache, kind, card))
			RELAXED(driver.cuMemPoolTrimTo(cache->pool, 0));
	}
	recount_all();
	pthread_mutex_unlock(&lock);
	return true;
}

static uint64_t idle_in_pool(const struct cache *cache, int card)
{
	return cache->pool && has_idle(cache, CUMOOR_CHARGE_DEVICE, card)
		       ? cache->reserved - cache->live
		       : 0;
}

static uint64_t idle_in_pools(int card)
{
	const struct cache *cache;
	uint64_t idle = 0;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(cache, &all, link)
		idle += idle_in_pool(cache, card);
	pthread_mutex_unlock(&lock);
	return idle;
}

/* For another process. Graphs' memory stays, since nothing shows whether they are still in use. */
static void spare(int card, uint64_t keep)
{
	uint64_t surplus = excess(idle_in_pools(card), keep);
	struct cache *cache;

	if (!surplus)
		return;
	if (card_primary(card))
		wait_if_nearly_idle(card_primary(card));
	pthread_mutex_lock(&lock);
	LIST_FOREACH(cache, &all, link) {
		uint64_t share = smaller(idle_in_pool(cache, card), surplus);

		if (share)
			RELAXED(driver.cuMemPoolTrimTo(cache->pool, cache->reserved - share));
		surplus -= share;
	}
	recount_all();
	pthread_mutex_unlock(&lock);
}

void cache_drop_block_and_trim(struct cache *cache, size_t size)
{
	enum cumoor_charge_kind kind = cache->kind;
	int card = cache->card;

	cache_drop_block(cache, size);
	caches_give_way(kind, card);
}

/* Under the lock, so that no other thread asks about a pool that has gone. */
CUresult caches_destroy_pool(CUmemoryPool pool)
{
	struct cache *cache;
	CUresult result;

	pthread_mutex_lock(&lock);
	result = driver.cuMemPoolDestroy(pool);
	cache = result || !pool ? NULL : find(pool, -1);
	if (cache) {
		cache->pool = NULL;
		recount_or_free(cache);
	}
	pthread_mutex_unlock(&lock);
	return result;
}

CUresult caches_recount(CUresult result)
{
	pthread_mutex_lock(&lock);
	recount_all();
	pthread_mutex_unlock(&lock);
	return result;
}

/* Whoever holds the lock may be waiting for the pool to make room, and so for this thread. */
CUresult caches_after_wait(CUresult result)
{
	if (any_idle && !pthread_mutex_trylock(&lock)) {
		recount_all();
		pthread_mutex_unlock(&lock);
	}
	return result;
}
