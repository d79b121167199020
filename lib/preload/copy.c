// SPDX-License-Identifier: MIT
#include "preload/copy.h"

#include <stdatomic.h>

#include "preload/captures.h"
#include "preload/cards.h"
#include "preload/contexts.h"
#include "preload/pool/view.h"

/* Below this, waking the workers costs more than they gain. */
#define WORTH_STAGING (8 * MIB)

/* Starting them and pinning their slots takes about as long as the driver needs for this much. */
#define WORTH_STARTING (128 * MIB)

struct memory {
	unsigned int type; /* 0 if it is pageable */
	unsigned int managed;
	int card;
	CUdeviceptr start;
	size_t size;
};

static bool describe(CUdeviceptr ptr, struct memory *memory)
{
	CUpointer_attribute which[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,
	};
	void *values[] = { &memory->type, &memory->managed, &memory->card, &memory->start,
			   &memory->size };

	*memory = (struct memory){ 0 };
	return !driver.cuPointerGetAttributes(ARRAY_SIZE(which), which, values, ptr);
}

/* Such an address lies in no range, so the driver is asked only for its type. */
static bool is_unknown(CUdeviceptr ptr)
{
	CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
	unsigned int type = 0;
	void *value = &type;

	return !driver.cuPointerGetAttributes(1, &which, &value, ptr) && !type;
}

static bool is_pageable(CUdeviceptr ptr, size_t size)
{
	return ptr && ptr + size > ptr && is_unknown(ptr) && is_unknown(ptr + size - 1);
}

/* A range of reserved addresses may have holes. */
static bool is_mapped(CUdeviceptr ptr, size_t size)
{
	CUdeviceptr start;
	size_t length;

	for (CUdeviceptr at = ptr; at < ptr + size; at = start + length)
		if (driver.cuMemGetAddressRange_v2(&start, &length, at) || start + length <= at)
			return false;
	return true;
}

/* All of it, in one allocation: the driver refuses any other copy before it writes a byte. */
static bool is_on_card(CUdeviceptr ptr, size_t size, int card)
{
	struct memory memory;
	struct view view;

	if (view_find(ptr, &view))
		return view.card == card && size <= view.start + view.size - ptr;
	return describe(ptr, &memory) && memory.type == CU_MEMORYTYPE_DEVICE && !memory.managed &&
	       memory.card == card && size <= excess(memory.start + memory.size, ptr) &&
	       is_mapped(ptr, size);
}

/* With one processor, staging is no faster than the driver. */
static bool is_worth_starting(size_t size)
{
	static _Atomic uint64_t copied;
	static _Atomic int cpus;
	struct cumoor_system_info system = { .struct_size = sizeof(system) };

	if (!cpus && atomic_fetch_add(&copied, size) + size >= WORTH_STARTING)
		cpus = cumoor.system_info(&system) || !system.pinning ? 1 : system.cpus;
	return cpus > 1;
}

/*
 * Only real work takes its turn with the legacy stream: a wait for an idle stream returns at once,
 * even after an event was recorded there. So the driver copies one byte from @on_card.
 */
static CUresult wait_for_turn(CUdeviceptr on_card, CUstream s)
{
	char byte;

	return driver.cuMemcpyDtoHAsync_v2(&byte, on_card, 1, s) ?: driver.cuStreamSynchronize(s);
}

/*
 * The driver, too, makes the caller wait for the stream before a copy of this size. After that the
 * stream is left alone, since a capture may begin that its use would ruin, and the copy is over on
 * return. If anything fails, the driver does it all again, and has its own error to give.
 */
static CUresult stage(CUdeviceptr dst, CUdeviceptr src, size_t size, bool inward,
		      struct place place, CUstream s)
{
	struct card *card = card_borrow_at(place);
	int err;

	if (!card || card->copies_directly ||
	    RELAXED(IN_CONTEXT(place.context, wait_for_turn(inward ? dst : src, s))))
		return PASS;
	pthread_rwlock_rdlock(&primaries_lock);
	err = cumoor.copy(card->dev, (void *)dst, (const void *)src, size, card->quiet);
	if (!err)
		err = cumoor.sync(card->dev, card->quiet);
	pthread_rwlock_unlock(&primaries_lock);
	return err ? PASS : CUDA_SUCCESS;
}

/* Where device memory is mapped, which for an import need not be where it lies. */
static bool place_of_memory(CUdeviceptr ptr, struct place *place, bool *on_pages)
{
	struct memory memory;
	CUcontext context;
	struct view view;

	if (view_find(ptr, &view)) {
		*on_pages = true;
		return place_of_context(card_primary(view.card), place);
	}
	if (!describe(ptr, &memory) || memory.type != CU_MEMORYTYPE_DEVICE || memory.managed)
		return false;
	if (driver.cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, ptr) || !context)
		context = card_primary(memory.card);
	return place_of_context(context, place);
}

/* The driver copies cuMemAlloc memory between any two cards, but pages only with the peer call. */
static CUresult copy_between_cards(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s)
{
	bool on_pages = false;
	struct place to, from;

	if (!place_of_memory(dst, &to, &on_pages) || !place_of_memory(src, &from, &on_pages) ||
	    !on_pages || to.card == from.card || stream_is_capturing(s))
		return PASS;
	return driver.cuMemcpyPeerAsync(dst, to.context, src, from.context, size, s);
}

CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t size, enum ways ways, CUstream s)
{
	struct place place;
	bool inward;

	if (size >= WORTH_STAGING && ways && !captures && place_of_stream(s, &place)) {
		inward = ways & INWARD && is_pageable(src, size) &&
			 is_on_card(dst, size, place.card);
		if (inward ||
		    (ways & OUTWARD && is_pageable(dst, size) && is_on_card(src, size, place.card)))
			return is_worth_starting(size) ? stage(dst, src, size, inward, place, s)
						       : PASS;
	}
	if (layer_mode == LAYER_POOL && cards_active > 1 && ways != INWARD && ways != OUTWARD)
		return copy_between_cards(dst, src, size, s);
	return PASS;
}
