// SPDX-License-Identifier: MIT
#include "preload/pool/view.h"

#include "preload/cards.h"
#include "preload/records.h"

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
