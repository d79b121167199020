// SPDX-License-Identifier: MIT
#include "preload/pool/pooled.h"

#include <errno.h>
#include <stdatomic.h>

#include "preload/captures.h"
#include "preload/pool/view.h"

/* As the driver aligns its own. Textures need the first, and O_DIRECT the second. */
#define DEVICE_ALIGN 512
#define HOST_ALIGN (4 * KIB)

/* The pinned pools may register a larger region in pieces, which one copy cannot cross. */
#define MAX_PINNED GIB

#define PINNED_FLAGS (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)

static int block_alloc(const struct record *record, size_t size, CUstream s, void **block)
{
	struct cumoor_device *dev = cards[record->card].dev;
	bool pinned = record->kind == POOLED_PINNED;
	int err = pinned ? cumoor.pinned_alloc_shared(dev, size, block)
			 : cumoor.alloc(dev, size, s, block);

	if (err == -ENOMEM || err == -EDQUOT) /* the driver is asked next, and has the last word */
		cumoor.refusals_report(pinned ? CUMOOR_CHARGE_PINNED : CUMOOR_CHARGE_DEVICE, -1);
	return err;
}

static int block_free(struct record *record, CUstream s)
{
	struct card *card = &cards[record->card];
	int err = record->kind == POOLED_PINNED ? cumoor.pinned_free(record->owner)
						: cumoor.free(card->dev, record->owner, s);

	if (!err)
		record->owner = NULL;
	return err;
}

/* Where nobody could try again. A free for all streams needs no event, which may be what failed. */
static void block_drop(struct record *record, CUstream s)
{
	if (block_free(record, s))
		block_free(record, CUMOOR_STREAM_ALL);
	record->owner = NULL;
}

static uint64_t device_bytes(const struct record *record)
{
	return record->kind == POOLED_PINNED ? 0 : round_up(record->size, DEVICE_ALIGN);
}

/* If it still has its block, its context has been destroyed, and nothing is running there. */
static void end_block(struct record *record)
{
	if (record->owner)
		block_drop(record, CUMOOR_STREAM_LEGACY);
	cards[record->card].pooled -= device_bytes(record);
}

/* Blocks come aligned as their sizes are, unless the pool has other users. */
static int alloc_aligned(struct record *record, size_t align, CUstream s)
{
	size_t size = round_up(record->size, align);
	int err = block_alloc(record, size, s, &record->owner);

	if (!err && (uintptr_t)record->owner % align)
		err = block_free(record, s)
			      ?: block_alloc(record, size + align - POOL_ALIGN, s, &record->owner);
	record->start = round_up((uintptr_t)record->owner, align);
	return err;
}

/* In a plain region, a block's IPC handle would open the region's start. */
static bool lies_on_pages(struct card *card, const struct record *record)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };

	if (!card->most_pooled && !cumoor.block_find(record->owner, &block) && block.region)
		card->plain = true;
	return !card->plain;
}

/* Whatever the pool cannot give, for whatever reason, the driver is asked for. */
static CUresult serve(struct record like, size_t align, CUstream s, uintptr_t *start)
{
	struct record *record = record_new(like.kind, like.card, like.context);
	struct card *card = &cards[like.card];
	uint64_t pooled;

	if (!record)
		return PASS;
	record->size = like.size;
	record->flags = like.flags;
	if (!alloc_aligned(record, align, s) &&
	    (like.kind == POOLED_PINNED || lies_on_pages(card, record))) {
		*start = record->start;
		record->end = end_block;
		card->pooled += device_bytes(record);
		pooled = card->pooled;
		if (pooled > card->most_pooled)
			card->most_pooled = pooled;
		if (table_add(&addresses, record))
			return CUDA_SUCCESS;
	}
	if (record->owner)
		block_drop(record, s);
	record_free(record);
	return PASS;
}

/* During a capture the driver has rules of its own on what may allocate, and applies them best. */
static struct card *card_to_serve(struct place place)
{
	struct card *card = captures ? NULL : card_borrow_at(place);

	return card && !card->plain ? card : NULL;
}

/* Every stream may use it at once, so the wait for its last owner is the host's. */
static CUresult serve_for_all(struct record like, size_t align, const struct card *card,
			      uintptr_t *start)
{
	CUresult result = serve(like, align, card->quiet, start);
	struct record *record;

	if (result)
		return result;
	result = driver.cuStreamSynchronize(card->quiet);
	record = result ? table_take(&addresses, *start, KIND(like.kind)) : NULL;
	if (record) {
		block_drop(record, card->quiet);
		record_free(record);
	}
	return result;
}

CUresult pooled_alloc(CUdeviceptr *ptr, size_t size)
{
	const struct card *card;
	struct place place;
	uintptr_t start;
	CUresult result;

	if (layer_mode != LAYER_POOL || !place_of_thread(&place) || !(card = card_to_serve(place)))
		return PASS;
	result = serve_for_all((struct record){ .kind = POOLED_DEVICE,
						.size = size,
						.card = place.card,
						.context = place.context },
			       DEVICE_ALIGN, card, &start);
	if (!result)
		*ptr = start;
	return result;
}

/* Like the driver's, such a block outlasts its context. */
CUresult pooled_alloc_on(CUdeviceptr *ptr, size_t size, struct place place, CUmemoryPool current,
			 CUstream s)
{
	CUmemoryPool usual;
	uintptr_t start;

	if (layer_mode != LAYER_POOL || !card_to_serve(place) ||
	    RELAXED(driver.cuDeviceGetDefaultMemPool(&usual, place.card)) || current != usual ||
	    serve((struct record){ .kind = POOLED_ORDERED, .size = size, .card = place.card },
		  DEVICE_ALIGN, s, &start))
		return PASS;
	*ptr = start;
	return CUDA_SUCCESS;
}

static bool pools_pin(void)
{
	static _Atomic int pinning; /* 1 or -1, once it is known */
	struct cumoor_system_info system = { .struct_size = sizeof(system) };

	if (!pinning)
		pinning = !cumoor.system_info(&system) && system.pinning ? 1 : -1;
	return pinning > 0;
}

/* With several cards, its region might be registered in another's context, and go with that. */
CUresult pooled_alloc_pinned(void **ptr, size_t size, unsigned int flags)
{
	const struct card *card;
	struct place place;
	uintptr_t start;
	CUresult result;

	if (layer_mode != LAYER_POOL || flags & ~PINNED_FLAGS || size > MAX_PINNED ||
	    !place_of_thread(&place) || !(card = card_to_serve(place)) || !card->maps_host ||
	    cards_active > 1 || !pools_pin())
		return PASS;
	result = serve_for_all((struct record){ .kind = POOLED_PINNED,
						.size = size,
						.card = place.card,
						.context = place.context,
						.flags = flags },
			       size < HOST_ALIGN ? DEVICE_ALIGN : HOST_ALIGN, card, &start);
	if (!result)
		*ptr = (void *)start;
	return result;
}

static CUresult free_pinned_token(CUcontext context)
{
	void *token;
	CUresult result = IN_CONTEXT(context, RELAXED(driver.cuMemHostAlloc(&token, 1, 0)));

	if (result)
		return result;
	result = driver.cuMemFreeHost(token);
	if (result)
		RELAXED(driver.cuMemFreeHost(token));
	return result;
}

/* A wait for the context would ruin any capture, and a free only some. So something is freed. */
CUresult wait_as_free_does(CUcontext context)
{
	CUresult result = wait_unless_capturing(context);
	CUdeviceptr token;

	if (result != PASS)
		return result;
	result = IN_CONTEXT(context, RELAXED(driver.cuMemAlloc_v2(&token, 1)));
	if (result)
		return result == CUDA_ERROR_OUT_OF_MEMORY ? free_pinned_token(context) : result;
	result = driver.cuMemFree_v2(token);
	if (result)
		RELAXED(driver.cuMemFree_v2(token));
	return result;
}

/* Peers' kernels, and other cards' copies of pinned memory, may be using it too. */
static CUresult wait_for_other_cards(int own)
{
	CUresult result = CUDA_SUCCESS;

	for (int i = 0; i < MAX_CARDS && !result; i++)
		if (i != own && cards[i].primary)
			result = wait_as_free_does(cards[i].primary);
	return result;
}

/* Once the process is exiting, or where its card has no context, the block just stays. */
static CUresult free_when_idle(struct record *record, CUstream s)
{
	if (card_borrow(record->card))
		block_drop(record, s ? s : cards[record->card].quiet);
	record->owner = NULL;
	return CUDA_SUCCESS;
}

/* The driver does not wait to free a stream-ordered allocation. */
CUresult pooled_free(struct record *record)
{
	CUresult result;

	if (record->kind == POOLED_ORDERED)
		return free_when_idle(record, CUMOOR_STREAM_ALL);
	result = wait_as_free_does(record->context);
	if (!result &&
	    (cards[record->card].has_peers || (record->kind == POOLED_PINNED && cards_active > 1)))
		result = wait_for_other_cards(record->card);
	return result ? result : free_when_idle(record, NULL);
}

/* A capture may free only what a graph has allocated, and the driver says so of any address. */
CUresult pooled_free_on(struct record *record, CUstream s)
{
	struct place place;
	CUresult result;

	if (stream_is_capturing(s) || !place_of_stream(s, &place))
		return driver.cuMemFreeAsync(record->start, s) ?: CUDA_ERROR_INVALID_VALUE;
	if (place.card == record->card && card_borrow_at(place) && !block_free(record, s))
		return CUDA_SUCCESS;
	result = RELAXED(driver.cuStreamSynchronize(s));
	return result ? result : free_when_idle(record, NULL);
}

uint64_t pooled_idle_bytes(int card)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	uint64_t freed = excess(cards[card].most_pooled, cards[card].pooled);
	struct cumoor_device *dev = cards[card].dev;

	if (!dev || !cards[card].most_pooled || cumoor.stats_get(dev, &stats))
		return 0;
	return smaller(freed,
		       excess(stats.reserved_bytes + stats.overflow_bytes, stats.used_bytes));
}

static CUresult grant(int owner, int peer)
{
	struct card *theirs = card_borrow(owner), *ours = card_borrow(peer);

	if (!theirs || !ours || owner == peer)
		return CUDA_SUCCESS;
	theirs->has_peers = true;
	return cumoor.peer_enable(theirs->dev, ours->dev) ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
							  : CUDA_SUCCESS;
}

/*
 * The driver's call covers cuMemAlloc memory, but not pages. The program's first may find that a
 * grant, or the opening of a handle, has made it already.
 */
CUresult pooled_enable_peer(CUcontext owner, unsigned int flags)
{
	struct place theirs, ours;
	CUresult result;
	uint64_t bit;

	if (layer_mode != LAYER_POOL || !place_of_thread(&ours))
		return PASS;
	result = driver.cuCtxEnablePeerAccess(owner, flags);
	if ((result && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) ||
	    !place_of_context(owner, &theirs))
		return result;
	bit = (uint64_t)1 << ours.card;
	if (!(atomic_fetch_or(&cards[theirs.card].peers_asked, bit) & bit))
		result = CUDA_SUCCESS;
	return grant(theirs.card, ours.card) ?: result;
}

/* The card whose default pool it is, or -1. */
static int card_of_pool(CUmemoryPool pool)
{
	CUmemoryPool usual;

	for (int i = 0; i < MAX_CARDS && !RELAXED(driver.cuDeviceGetDefaultMemPool(&usual, i)); i++)
		if (usual == pool)
			return i;
	return -1;
}

/* A peer that has no context yet is given one, since the library needs it to grant access. */
CUresult pooled_set_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)
{
	int owner = layer_mode == LAYER_POOL ? card_of_pool(pool) : -1;
	CUresult result = owner < 0 ? PASS : driver.cuMemPoolSetAccess(pool, access, count);
	CUcontext context;

	for (size_t i = 0; i < count && !result; i++) {
		int peer = access[i].location.id;

		if (access[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE || !access[i].flags ||
		    peer >= MAX_CARDS)
			continue;
		if (!card_primary(peer))
			result = driver.cuDevicePrimaryCtxRetain(&context, peer);
		if (!result)
			result = grant(owner, peer);
	}
	return result;
}
