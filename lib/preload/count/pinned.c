// SPDX-License-Identifier: MIT
/* Host memory that the driver pins. */

#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/pool/pooled.h"

#define HOST_PAGE (4 * KIB)

static CUresult finish(struct record *record, CUresult result, void *const *ptr, size_t size)
{
	record->start = result ? 0 : (uintptr_t)*ptr;
	record->size = size;
	return claim_end(&addresses, record, result, size, round_up(size, HOST_PAGE));
}

CUresult pinned_alloc(void **ptr, size_t size, unsigned int flags)
{
	struct record *record;
	CUresult result = ptr && size ? pooled_alloc_pinned(ptr, size, flags) : PASS;

	if (!ptr || result != PASS)
		return result;
	result = claim_begin(DRIVER_PINNED, CUMOOR_CHARGE_PINNED, "cuMemHostAlloc",
			     round_up(size, HOST_PAGE), &record);
	return result ? result : finish(record, driver.cuMemHostAlloc(ptr, size, flags), ptr, size);
}

CUresult pinned_free(void *ptr)
{
	struct record *record =
		table_take(&addresses, (uintptr_t)ptr, KIND(DRIVER_PINNED) | KIND(POOLED_PINNED));
	bool pooled = record && record->kind == POOLED_PINNED;

	return table_finish(&addresses, record,
			    pooled ? pooled_free(record) : driver.cuMemFreeHost(ptr));
}

/* Another device's registers are not the host's memory. */
CUresult pinned_register(CUresult (*original)(void *ptr, size_t size, unsigned int flags),
			 void *ptr, size_t size, unsigned int flags)
{
	struct record *record;
	CUresult result =
		flags & CU_MEMHOSTREGISTER_IOMEMORY
			? PASS
			: claim_begin(DRIVER_REGISTERED, CUMOOR_CHARGE_PINNED, "cuMemHostRegister",
				      round_up(size, HOST_PAGE), &record);

	return result ? result : finish(record, original(ptr, size, flags), &ptr, size);
}

/* A pool block may start its region, whose registration the driver would undo. */
CUresult pinned_unregister(void *ptr)
{
	struct record *record, found;

	if (table_find(&addresses, (uintptr_t)ptr, &found) && found.kind == POOLED_PINNED)
		return CUDA_ERROR_INVALID_VALUE;
	record = table_take(&addresses, (uintptr_t)ptr, KIND(DRIVER_REGISTERED));
	return table_finish(&addresses, record, driver.cuMemHostUnregister(ptr));
}
