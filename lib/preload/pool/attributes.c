// SPDX-License-Identifier: MIT
#include "preload/pool/attributes.h"

#include <string.h>

#include "preload/cards.h"
#include "preload/pool/view.h"
#include "preload/records.h"

#define put(to, type, value) (memcpy(to, &(type){ value }, sizeof(type)), true)

static bool find_pooled_pinned(uintptr_t ptr, struct record *record)
{
	return layer_mode == LAYER_POOL && table_find(&addresses, ptr, record) &&
	       record->kind == POOLED_PINNED;
}

CUresult attributes_range(CUdeviceptr *start, size_t *size, CUdeviceptr ptr)
{
	struct record record;
	struct view view;

	if (find_pooled_pinned(ptr, &record))
		view = (struct view){ .start = record.start, .size = record.size };
	else if (!view_find(ptr, &view))
		return PASS;
	if (start)
		*start = view.start;
	if (size)
		*size = view.size;
	return CUDA_SUCCESS;
}

static CUresult context_flags(int card, unsigned int *flags)
{
	return IN_CONTEXT(card_primary(card), driver.cuCtxGetFlags(flags));
}

/* The driver has written a flag or a mask, as wide as it likes. Only its lowest byte is ever set.
 */
static bool put_flag(void *value, bool flag)
{
	return put(value, uint8_t, flag);
}

/* False if the driver's answer stands. */
static bool answer(const struct view *view, CUpointer_attribute which, void *value)
{
	unsigned int flags;
	uint64_t id;

	switch (which) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		return put(value, CUcontext, card_primary(view->card));
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		return put(value, unsigned int, CU_MEMORYTYPE_DEVICE);
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		return put(value, int, view->card);
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
	case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
		return put(value, CUdeviceptr, view->start);
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
	case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
		return put(value, size_t, view->size);
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
	case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
		view_expose(view, &id);
		return put(value, unsigned long long, id);
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
		return put_flag(value, view_expose(view, &id));
	case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
		return put_flag(value, false);
	case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		return !context_flags(view->card, &flags) &&
		       put_flag(value, flags & CU_CTX_SYNC_MEMOPS);
	default:
		return false;
	}
}

static bool answer_pinned(const struct record *record, CUpointer_attribute which, void *value)
{
	if (which == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
		return put(value, CUdeviceptr, record->start);
	return which == CU_POINTER_ATTRIBUTE_RANGE_SIZE && put(value, size_t, record->size);
}

static void put_right(unsigned int count, const CUpointer_attribute *which, void *const *values,
		      CUdeviceptr ptr)
{
	struct record record;
	struct view view;
	bool pinned = find_pooled_pinned(ptr, &record);

	if (!pinned && !view_find(ptr, &view))
		return;
	for (unsigned int i = 0; i < count; i++)
		if (pinned)
			answer_pinned(&record, which[i], values[i]);
		else
			answer(&view, which[i], values[i]);
}

CUresult attributes_get(unsigned int count, CUpointer_attribute *which, void **values,
			CUdeviceptr ptr)
{
	CUresult result = driver.cuPointerGetAttributes(count, which, values, ptr);

	if (!result)
		put_right(count, which, values, ptr);
	return result;
}

/* This form may refuse what pages lack. The other then writes a default, at the driver's width. */
CUresult attributes_get_one(void *value, CUpointer_attribute which, CUdeviceptr ptr)
{
	struct view view;
	CUresult result;

	/* Triton asks for this of every argument of every launch, and the driver has it right. */
	if (which == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
		return PASS;
	result = driver.cuPointerGetAttribute(value, which, ptr);
	if (!result)
		put_right(1, &which, &value, ptr);
	else if (value && view_find(ptr, &view) &&
		 !driver.cuPointerGetAttributes(1, &which, &value, ptr) &&
		 answer(&view, which, value))
		return CUDA_SUCCESS;
	return result;
}

/* Pages cannot have this attribute, but their context can, for all its memory. */
CUresult attributes_set(const void *value, CUpointer_attribute which, CUdeviceptr ptr)
{
	unsigned int flags;
	struct view view;
	CUresult result;
	uint64_t id;

	if (!value || which != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || !view_find(ptr, &view))
		return PASS;
	view_expose(&view, &id);
	if (!*(const uint8_t *)value)
		return CUDA_SUCCESS;
	result = context_flags(view.card, &flags);
	if (result || flags & CU_CTX_SYNC_MEMOPS)
		return result;
	/* Every context maps host memory, but that is not a flag that can be set. */
	flags = (flags & ~CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS;
	return IN_CONTEXT(card_primary(view.card), RELAXED(driver.cuCtxSetFlags(flags)));
}

CUresult attributes_expose_range(CUdeviceptr ptr, size_t size)
{
	view_expose_range(ptr, size);
	return PASS;
}

/* The driver maps all pinned memory for its devices, and says so. */
CUresult attributes_host_flags(unsigned int *flags, void *ptr)
{
	struct record record;

	if (!flags || !find_pooled_pinned((uintptr_t)ptr, &record))
		return PASS;
	*flags = record.flags | CU_MEMHOSTALLOC_DEVICEMAP;
	return CUDA_SUCCESS;
}
