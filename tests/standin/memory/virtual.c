// SPDX-License-Identifier: MIT
/* Virtual memory, which needs no context. A page's handle is its backing. */

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

static struct backing *backing_of(CUmemGenericAllocationHandle handle)
{
	return (struct backing *)(uintptr_t)handle;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags option)
{
	*granularity = GRANULE;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr wish,
			     unsigned long long flags)
{
	ENTER();
	TRY(failure_if_due());
	REQUIRE(size && size % GRANULE == 0 && alignment <= GRANULE);
	*ptr = range_add((struct range){ .kind = RESERVED, .size = size })->base;
	return CUDA_SUCCESS;
}

static bool any_is_mapped(CUdeviceptr ptr, size_t size)
{
	for (const struct range *range = ranges; range; range = range->next)
		if (range->kind == MAPPED &&
		    (ptr - range->base < range->size || range->base - ptr < size))
			return true;
	return false;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
	struct range *range;

	ENTER();
	range = reservation_find(ptr);
	REQUIRE(range && range->base == ptr && range->size == size && !any_is_mapped(ptr, size));
	range_remove(range);
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	struct backing *backing;
	int card = HOST;

	ENTER();
	TRY(failure_if_due());
	REQUIRE(handle && prop && size && size % GRANULE == 0);
	if (prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
		card = prop->location.id;
		TRY(card_check(card));
	}
	TRY(backing_new(-1, size, card, size, &backing));
	*handle = (uintptr_t)backing;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	ENTER();
	REQUIRE(handle);
	backing_put(backing_of(handle));
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *ptr)
{
	const struct range *range;

	ENTER();
	TRY(failure_if_due());
	range = range_find((CUdeviceptr)ptr);
	REQUIRE(range && range->kind == MAPPED);
	range->backing->refs++;
	*handle = (uintptr_t)range->backing;
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	struct range range = { .kind = MAPPED, .base = ptr, .size = size };

	ENTER();
	TRY(failure_if_due());
	range.backing = backing_of(handle);
	REQUIRE(handle && ptr % GRANULE == 0 && !any_is_mapped(ptr, size));
	REQUIRE(reservation_find(ptr) && reservation_find(ptr + size - 1));
	if (offset || size != range.backing->size)
		return CUDA_ERROR_NOT_SUPPORTED;
	range.card = range.backing->card == HOST ? 0 : range.backing->card;
	range.backing->refs++;
	range_add(range);
	return CUDA_SUCCESS;
}

/* Whether these addresses are whole mappings, with no gap. */
static bool is_tiled(CUdeviceptr ptr, size_t size)
{
	while (size) {
		const struct range *range = range_find(ptr);

		if (!range || range->kind != MAPPED || range->base != ptr || range->size > size)
			return false;
		ptr += range->size;
		size -= range->size;
	}
	return true;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *access, size_t count)
{
	ENTER();
	TRY(failure_if_due());
	REQUIRE(is_tiled(ptr, size));
	for (size_t i = 0; i < count; i++) {
		unsigned int bit;

		TRY(card_check(access[i].location.id));
		bit = 1U << access[i].location.id;
		for (struct range *range = ranges; range; range = range->next)
			if (range->kind == MAPPED && range->base - ptr < size)
				range->access = access[i].flags ? range->access | bit
								: range->access & ~bit;
	}
	return CUDA_SUCCESS;
}

/* It does not wait: work that is still queued on these pages will fault. */
CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
	ENTER();
	REQUIRE(size && is_tiled(ptr, size));
	for (CUdeviceptr at = ptr; at < ptr + size;) {
		struct range *range = range_find(at);

		at += range->size;
		range_remove(range);
	}
	return CUDA_SUCCESS;
}

/* The file's permission bits tell the importer whose memory it is. */
CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	const struct backing *backing = backing_of(handle);

	ENTER();
	TRY(failure_if_due());
	REQUIRE(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
	fchmod(backing->fd, S_IRUSR | S_IWUSR | (backing->card - HOST));
	*(int *)fd = fcntl(backing->fd, F_DUPFD_CLOEXEC, 0);
	return *(int *)fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
					CUmemAllocationHandleType type)
{
	int fd = (int)(intptr_t)descriptor, card;
	struct backing *backing;
	struct stat status;

	ENTER();
	TRY(failure_if_due());
	REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !fstat(fd, &status));
	card = (int)(status.st_mode & S_IRWXO) + HOST;
	REQUIRE(!status.st_nlink && status.st_size && card < STANDIN_CARDS);
	fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	TRY(backing_new(fd, status.st_size, card, 0, &backing));
	*handle = (uintptr_t)backing;
	return CUDA_SUCCESS;
}
