// SPDX-License-Identifier: MIT
#include "preload/pool/view.h"

#include "preload/cards.h"
#include "preload/gate/gate.h"
#include "preload/records.h"

#define LARGEST_HOST_PAGE (64 * KIB)

/* The driver may not know the card of an overflow page, and then it is the thread's. */
static int card_of(CUdeviceptr ptr)
{
	struct place place;
	int card = -1;

	if (!driver.cuPointerGetAttribute(&card, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr) &&
	    card >= 0)
		return card;
	return place_of_thread(&place) ? place.card : 0;
}

bool view_find(CUdeviceptr ptr, struct view *view)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };
	struct record record;

	if (table_find(&addresses, ptr, &record)) {
		bool imported = record.kind == IMPORTED;

		*view = (struct view){ record.start, record.size, record.card,
				       imported ? NULL : record.owner, record.id };
		return imported || record.kind == POOLED_DEVICE || record.kind == POOLED_ORDERED;
	}
	if (cumoor.block_find((void *)ptr, &block) || !block.dev || block.region)
		return false;
	*view = (struct view){ (CUdeviceptr)block.ptr, block.size, card_of(ptr), block.ptr, 0 };
	return ptr - view->start < view->size;
}

struct cumoor_device *block_device(const void *block)
{
	struct cumoor_block found = { .struct_size = sizeof(found) };

	return cumoor.block_find(block, &found) ? NULL : found.dev;
}

/* Blocks of the same rounded size may be asked for with different ones. */
bool view_expose(const struct view *view, uint64_t *id)
{
	int err;

	*id = view->import_id;
	if (!view->block)
		return false;
	err = cumoor.block_expose(block_device(view->block), view->block, id);
	*id ^= view->size;
	return !err;
}

/* Only now is it known that the caller needs the card, and so must wait while that is given up. */
static void expose_at(CUdeviceptr ptr)
{
	struct view view;
	uint64_t id;

	if (!view_find(ptr, &view))
		return;
	gate_enter();
	view_expose(&view, &id);
	gate_leave();
}

/* The range may be in whole pages of the host's. Its block holds the middle, unless it is one. */
void view_expose_range(CUdeviceptr ptr, size_t size)
{
	bool one_page = size <= LARGEST_HOST_PAGE && !((ptr | size) & (size - 1));
	size_t step = one_page ? POOL_ALIGN : size - size / 2;

	for (size_t offset = 0; offset < size; offset += smaller(step, size - offset))
		expose_at(ptr + offset);
	if (size)
		expose_at(ptr + size - 1);
}
