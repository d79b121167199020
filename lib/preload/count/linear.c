// SPDX-License-Identifier: MIT
/* cuMemAlloc and its like, and the frees that end any device address. */

#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/pool/pooled.h"

#define PITCH_STEP                                                                    \
	512 /* on every card so far; the driver's own pitch is what counts in the end \
	     */

#define POOLED (KIND(POOLED_DEVICE) | KIND(POOLED_ORDERED))
#define FREEABLE (KIND(DRIVER_DEVICE) | KIND(DRIVER_ORDERED) | POOLED)

static CUresult finish(struct record *record, CUresult result, const CUdeviceptr *ptr, size_t size)
{
	record->start = result ? 0 : *ptr;
	record->size = size;
	return claim_end(&addresses, record, result, size, device_footprint(size));
}

CUresult linear_alloc(CUdeviceptr *ptr, size_t size)
{
	struct record *record;
	CUresult result = ptr && size ? pooled_alloc(ptr, size) : PASS;

	if (!ptr || result != PASS)
		return result;
	result = claim_begin(DRIVER_DEVICE, CUMOOR_CHARGE_DEVICE, "cuMemAlloc",
			     device_footprint(size), &record);
	if (result)
		return result;
	return finish(record, WITH_ROOM(record->card, size, driver.cuMemAlloc_v2(ptr, size)), ptr,
		      size);
}

CUresult linear_alloc_pitched(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
			      unsigned int element)
{
	struct record *record;
	CUresult result;
	size_t size;

	if (!ptr || !pitch || __builtin_mul_overflow(round_up(width, PITCH_STEP), height, &size))
		return PASS;
	result = claim_begin(DRIVER_DEVICE, CUMOOR_CHARGE_DEVICE, "cuMemAllocPitch",
			     device_footprint(size), &record);
	if (result)
		return result;
	result = WITH_ROOM(record->card, size,
			   driver.cuMemAllocPitch_v2(ptr, pitch, width, height, element));
	return finish(record, result, ptr, result ? 0 : *pitch * height);
}

/* On a full card no call would fail. The pages would only keep pushing each other out. */
static void make_room_for_managed(int card, size_t size)
{
	size_t available, total;

	if (pooled_idle_bytes(card) && !RELAXED(driver.cuMemGetInfo_v2(&available, &total)) &&
	    size > available)
		claim_from_pool(card);
}

CUresult linear_alloc_managed(CUdeviceptr *ptr, size_t size, unsigned int flags)
{
	struct record *record;
	CUresult result = claim_begin(DRIVER_DEVICE, CUMOOR_CHARGE_MANAGED, "cuMemAllocManaged",
				      size, &record);

	if (result)
		return result;
	make_room_for_managed(record->card, size);
	return finish(record, driver.cuMemAllocManaged(ptr, size, flags), ptr, size);
}

CUresult linear_free(CUdeviceptr ptr)
{
	struct record *record = table_take(&addresses, ptr, FREEABLE);
	bool pooled = record && KIND(record->kind) & POOLED;

	return caches_after_wait(table_finish(
		&addresses, record, pooled ? pooled_free(record) : driver.cuMemFree_v2(ptr)));
}

CUresult linear_free_on(CUdeviceptr ptr, CUstream s)
{
	struct record *record = table_take(&addresses, ptr, FREEABLE);
	bool pooled = record && KIND(record->kind) & POOLED;

	return table_finish(&addresses, record,
			    pooled ? pooled_free_on(record, s) : driver.cuMemFreeAsync(ptr, s));
}
