// SPDX-License-Identifier: MIT
/* cuMemCreate's memory, which lasts until it is both released and unmapped, whatever the context.
 */

#include <stdlib.h>

#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/pool/view.h"

struct physical {
	struct cumoor_charge *charge;
	_Atomic unsigned int users; /* its records */
};

_Thread_local CUdeviceptr mapped_only_shown __attribute__((tls_model("initial-exec")));

static void physical_put(struct physical *physical)
{
	if (--physical->users)
		return;
	cumoor.charge_destroy(physical->charge);
	free(physical);
}

static void end_use(struct record *record)
{
	physical_put(record->owner);
}

/* The new record takes over one of the caller's uses of @physical. */
static void add_use(struct table *table, enum record_kind kind, uintptr_t start, size_t size,
		    struct physical *physical)
{
	struct record *record = record_new(kind, -1, NULL);

	if (!record) {
		physical_put(physical);
		return;
	}
	record->start = start;
	record->size = size;
	record->owner = physical;
	record->end = end_use;
	if (!table_add(table, record))
		record_free(record);
}

static void hold(struct record *record, void *out)
{
	struct physical *physical = record->owner;

	physical->users++;
	*(struct physical **)out = physical;
}

CUresult mapped_create(CUmemGenericAllocationHandle *handle, size_t size,
		       const CUmemAllocationProp *prop, unsigned long long flags)
{
	bool device = prop && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
	struct physical *physical;
	CUdevice card;
	CUresult result;

	if (!handle || !prop || driver.cuDeviceGet(&card, device ? prop->location.id : 0))
		return PASS;
	physical = calloc(1, sizeof(*physical));
	if (!physical)
		return CUDA_ERROR_OUT_OF_MEMORY;
	physical->users = 1;
	result = claim_room(device ? CUMOOR_CHARGE_DEVICE : CUMOOR_CHARGE_PINNED, card,
			    "cuMemCreate", size, &physical->charge);
	if (!result)
		result = WITH_ROOM(card, device ? size : 0,
				   driver.cuMemCreate(handle, size, prop, flags));
	if (result) {
		physical_put(physical);
		return result;
	}
	cumoor.charge_set(physical->charge, size, size);
	add_use(&handles, HANDLE, *handle, 1, physical);
	return result;
}

static void add_reference(struct record *record, void *data)
{
	record->retained++;
}

CUresult mapped_release(CUmemGenericAllocationHandle handle)
{
	struct record *record = table_take(&handles, handle, KIND(HANDLE));

	return table_finish(&handles, record, driver.cuMemRelease(handle));
}

CUresult mapped_map(CUdeviceptr ptr, size_t size, size_t offset,
		    CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct physical *physical;
	CUresult result;

	if (ptr && ptr == mapped_only_shown)
		return CUDA_SUCCESS;
	if (!table_visit(&handles, handle, hold, &physical))
		return PASS;
	result = driver.cuMemMap(ptr, size, offset, handle, flags);
	if (result)
		physical_put(physical);
	else
		add_use(&mappings, MAPPING, ptr, size, physical);
	return result;
}

/* One call may end many mappings. */
CUresult mapped_unmap(CUdeviceptr ptr, size_t size)
{
	LIST_HEAD(, record) taken = { NULL };
	struct record *record, *next;
	CUresult result;

	if (ptr && ptr == mapped_only_shown)
		return CUDA_SUCCESS;
	while (size && (record = table_take_within(&mappings, ptr, size)))
		LIST_INSERT_HEAD(&taken, record, link);
	result = driver.cuMemUnmap(ptr, size);
	for (record = LIST_FIRST(&taken); record; record = next) {
		next = LIST_NEXT(record, link);
		table_finish(&mappings, record, result);
	}
	return result;
}

/* This is how libraries tell mapped memory from cuMemAlloc's, and a pool block passes for that. */
CUresult mapped_retain(CUmemGenericAllocationHandle *handle, void *ptr)
{
	struct physical *physical;
	struct view view;
	CUresult result;

	if (!table_visit(&mappings, (uintptr_t)ptr, hold, &physical))
		return view_find((CUdeviceptr)ptr, &view) ? CUDA_ERROR_INVALID_VALUE : PASS;
	result = driver.cuMemRetainAllocationHandle(handle, ptr);
	if (result || table_visit(&handles, *handle, add_reference, NULL))
		physical_put(physical);
	else
		add_use(&handles, HANDLE, *handle, 1, physical);
	return result;
}
