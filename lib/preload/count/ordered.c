// SPDX-License-Identifier: MIT
/* Stream-ordered allocations, from the driver's pools. */

#include "preload/captures.h"
#include "preload/count/caches.h"
#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/pool/pooled.h"

#define POOL_STEP (32 * MIB) /* by which the driver's pools grow */

struct request {
	CUdeviceptr *ptr;
	size_t size;
	CUmemoryPool pool;
	bool named; /* by the program; else it is the current one of the stream's card */
	CUstream stream;
	int card; /* the stream's */
};

static void end_block(struct record *record)
{
	cache_drop_block(record->owner, record->size);
}

static CUresult ask_driver(const struct request *r)
{
	return r->named ? driver.cuMemAllocFromPoolAsync(r->ptr, r->size, r->pool, r->stream)
			: driver.cuMemAllocAsync(r->ptr, r->size, r->stream);
}

/* Room for the least that the pool must grow by is set aside first. */
static CUresult allocate(const struct request *r)
{
	struct cumoor_charge *growth;
	CUresult result = cache_claim_growth(r->pool, r->card, r->named, r->size, &growth);

	if (!result)
		result = WITH_ROOM(r->card, cache_card_growth(r->pool, r->size), ask_driver(r));
	cumoor.charge_destroy(growth);
	return result;
}

static void record_block(const struct request *r, struct cache *cache)
{
	struct record *record = record_new(DRIVER_ORDERED, r->card, NULL);

	if (!record) {
		cache_drop_block(cache, r->size);
		return;
	}
	record->start = *r->ptr;
	record->size = r->size;
	record->owner = cache;
	record->end = end_block;
	record->charge = cache_charge_block(cache, r->size);
	if (!table_add(&addresses, record))
		record_free(record);
}

static void give_back(const struct request *r, struct cache *cache)
{
	driver.cuMemFreeAsync(*r->ptr, r->stream);
	*r->ptr = 0;
	RELAXED(driver.cuStreamSynchronize(r->stream));
	cache_drop_block_and_trim(cache, r->size);
}

/* The pool may grow by more than that: in large steps, or because its idle memory is still busy. */
static CUresult allocate_within_limit(const struct request *r)
{
	for (int tries = 0; tries < 2; tries++) {
		CUresult result = allocate(r);
		struct cache *cache = result ? NULL : cache_hold_block(r->pool, *r->ptr, r->size);

		if (!cache)
			return result;
		if (cache_fits(cache)) {
			record_block(r, cache);
			return result;
		}
		give_back(r, cache);
		if (!tries && cache_card_growth(r->pool, r->size))
			claim_from_siblings(r->card, round_up(r->size, POOL_STEP));
	}
	return claim_refuse(CUMOOR_CHARGE_DEVICE);
}

/* In a capture it is a node of the graph, and takes its memory when that is launched. */
static CUresult admit_to_graph(size_t size)
{
	CUmemPoolProps where = { .location.type = CU_MEM_LOCATION_TYPE_DEVICE };

	return driver.cuCtxGetDevice(&where.location.id) ? PASS : graphs_admit(&where, size);
}

CUresult ordered_alloc(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream s)
{
	struct request request = { ptr, size, pool, pool != NULL, s, -1 };
	struct place place;
	CUresult result;

	if (!ptr || !size)
		return PASS;
	if (stream_is_capturing(s))
		return admit_to_graph(size);
	if (!place_of_stream(s, &place) ||
	    (!pool && RELAXED(driver.cuDeviceGetMemPool(&request.pool, place.card))))
		return PASS;
	request.card = place.card;
	result = pool ? PASS : pooled_alloc_on(ptr, size, place, request.pool, s);
	return result == PASS ? allocate_within_limit(&request) : result;
}
