// SPDX-License-Identifier: MIT
/* What the driver says about an address. */

#include "driver.h"

static unsigned int memory_type(const struct range *range)
{
	if (!range->base)
		return 0;
	if (range->kind == PINNED || range->kind == REGISTERED)
		return CU_MEMORYTYPE_HOST;
	return range->backing && range->backing->card == HOST ? CU_MEMORYTYPE_HOST
							      : CU_MEMORYTYPE_DEVICE;
}

#define ANSWER(attribute, type, answer)        \
	case CU_POINTER_ATTRIBUTE_##attribute: \
		*(type *)value = (answer);     \
		return CUDA_SUCCESS

/* The "range" of a mapped page is the whole reservation that it lies in. */
static CUresult describe(const struct range *range, CUdeviceptr ptr, CUpointer_attribute attribute,
			 void *value)
{
	const struct range *whole = reservation_find(ptr) ?: range;
	bool known = range->base, mapped = range->kind == MAPPED;

	/* NOLINTBEGIN(bugprone-macro-parentheses) */
	switch (attribute) {
		ANSWER(CONTEXT, CUcontext, range->ctx);
		ANSWER(MEMORY_TYPE, unsigned int, memory_type(range));
		ANSWER(DEVICE_POINTER, CUdeviceptr, known ? ptr : 0);
		ANSWER(HOST_POINTER, CUdeviceptr, range->backing ? 0 : ptr);
		ANSWER(SYNC_MEMOPS, unsigned int, range->sync_memops);
		ANSWER(BUFFER_ID, unsigned long long, range->id);
		ANSWER(IS_MANAGED, unsigned int, range->kind == MANAGED);
		ANSWER(DEVICE_ORDINAL, int, range->card);
		ANSWER(IS_LEGACY_CUDA_IPC_CAPABLE, unsigned int, known && range->kind == PLAIN);
		ANSWER(RANGE_START_ADDR, CUdeviceptr, whole->base);
		ANSWER(RANGE_SIZE, size_t, whole->size);
		ANSWER(MAPPED, unsigned int, known);
		ANSWER(ALLOWED_HANDLE_TYPES, unsigned int,
		       mapped ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0);
		ANSWER(MEMPOOL_HANDLE, CUmemoryPool, range->pool);
		ANSWER(MAPPING_BASE_ADDR, CUdeviceptr, range->base);
		ANSWER(MAPPING_SIZE, size_t, round_up(range->size, GRANULE));
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
	/* NOLINTEND(bugprone-macro-parentheses) */
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	const struct range *range;

	ENTER();
	range = range_find(ptr);
	REQUIRE(range && value);
	REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || !range->backing);
	if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && range->kind == MAPPED)
		return CUDA_ERROR_NOT_SUPPORTED;
	return describe(range, ptr, attribute, value);
}

/* Unlike the singular, this succeeds on memory that the driver does not know. */
CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **values,
				CUdeviceptr ptr)
{
	static const struct range unknown = { .card = CU_DEVICE_INVALID };
	const struct range *range;

	ENTER();
	REQUIRE(count && attributes && values);
	range = range_find(ptr) ?: &unknown;
	for (unsigned int i = 0; i < count; i++)
		TRY(describe(range, ptr, attributes[i], values[i]));
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	struct range *range;

	ENTER();
	range = range_find(ptr);
	REQUIRE(range && value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
	if (range->kind == MAPPED)
		return CUDA_ERROR_NOT_SUPPORTED;
	range->sync_memops = *(const unsigned int *)value;
	return CUDA_SUCCESS;
}

/* Of mapped pages this gives the one page. */
CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr ptr)
{
	const struct range *range;

	ENTER_CONTEXT();
	range = range_find(ptr);
	if (!range)
		return CUDA_ERROR_NOT_FOUND;
	if (base)
		*base = range->base;
	if (size)
		*size = range->size;
	return CUDA_SUCCESS;
}

/* There is no network card to give it to. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr ptr, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}
