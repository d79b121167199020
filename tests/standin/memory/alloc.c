// SPDX-License-Identifier: MIT
/* Memory that belongs to a context: plain, managed, pinned, registered, and arrays. */

#include "driver.h"

#define PITCH 512

CUresult cuMemAlloc_v2(CUdeviceptr *ptr, size_t size)
{
	struct range range = { .kind = PLAIN, .size = size };

	ENTER_CONTEXT();
	TRY(failure_if_due());
	REQUIRE(ptr && size);
	TRY(capture_check_unsafe());
	range.ctx = ctx;
	range.card = ctx->card;
	TRY(backing_new(-1, size, ctx->card, round_up(size, GRANULE), &range.backing));
	*ptr = range_add(range)->base;
	return CUDA_SUCCESS;
}

/* The call of CUDA 2, with 32-bit addresses, works only in a context of that age. */
CUresult cuMemAlloc(CUdeviceptr_v1 *ptr, unsigned int size)
{
	return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
			    unsigned int element)
{
	REQUIRE(pitch && (element == 4 || element == 8 || element == 16));
	*pitch = round_up(width, PITCH);
	return cuMemAlloc_v2(ptr, *pitch * height);
}

CUresult cuMemAllocManaged(CUdeviceptr *ptr, size_t size, unsigned int flags)
{
	struct range range = { .kind = MANAGED, .size = size };

	ENTER_CONTEXT();
	TRY(failure_if_due());
	REQUIRE(ptr && size);
	TRY(capture_check_unsafe());
	range.ctx = ctx;
	range.card = ctx->card;
	*ptr = range_add(range)->base;
	return CUDA_SUCCESS;
}

/* The range may go while this waits, if two threads free it. */
static CUresult free_after_all_work(struct range *range)
{
	CUdeviceptr base = range->base;

	TRY(capture_check_unsafe());
	queues_wait(range->ctx);
	REQUIRE(range_find(base) == range);
	range_remove(range);
	return CUDA_SUCCESS;
}

/* It does not wait for the users of what was allocated on a stream. */
CUresult cuMemFree_v2(CUdeviceptr ptr)
{
	struct range *range;

	ENTER();
	TRY(standin.fault);
	if (!ptr)
		return CUDA_SUCCESS;
	range = range_find(ptr);
	REQUIRE(range && range->base == ptr && !range->freed);
	if (range->kind == GRAPH)
		return graph_free(NULL, range);
	if (range->kind == POOLED) {
		pool_free(range);
		return CUDA_SUCCESS;
	}
	REQUIRE(range->kind == PLAIN || range->kind == MANAGED);
	return free_after_all_work(range);
}

static CUresult pin(CUcontext ctx, enum kind kind, void **ptr, size_t size)
{
	struct range range = { .kind = kind, .base = (CUdeviceptr)*ptr, .size = size, .ctx = ctx };

	TRY(capture_check_unsafe());
	TRY(card_charge(HOST, size));
	range.card = ctx->card;
	*ptr = (void *)range_add(range)->base;
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **ptr, size_t size, unsigned int flags)
{
	ENTER_CONTEXT();
	TRY(failure_if_due());
	REQUIRE(ptr && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
	*ptr = NULL;
	return size ? pin(ctx, PINNED, ptr, size) : CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **ptr, size_t size)
{
	return cuMemHostAlloc(ptr, size, 0);
}

CUresult cuMemFreeHost(void *ptr)
{
	struct range *range;

	ENTER();
	TRY(standin.fault);
	if (!ptr)
		return CUDA_SUCCESS;
	range = range_find((CUdeviceptr)ptr);
	REQUIRE(range && range->base == (CUdeviceptr)ptr && range->kind == PINNED);
	return free_after_all_work(range);
}

CUresult cuMemHostRegister_v2(void *ptr, size_t size, unsigned int flags)
{
	CUdeviceptr base = (CUdeviceptr)ptr;

	ENTER_CONTEXT();
	TRY(failure_if_due());
	REQUIRE(ptr && size);
	for (const struct range *range = ranges; range; range = range->next)
		if (base - range->base < range->size || range->base - base < size)
			return range->kind == REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
							 : CUDA_ERROR_INVALID_VALUE;
	return pin(ctx, REGISTERED, &ptr, size);
}

CUresult cuMemHostRegister(void *ptr, size_t size, unsigned int flags)
{
	return cuMemHostRegister_v2(ptr, size, flags);
}

CUresult cuMemHostUnregister(void *ptr)
{
	struct range *range;

	ENTER();
	TRY(standin.fault);
	range = range_find((CUdeviceptr)ptr);
	if (!range)
		return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
	REQUIRE(range->base == (CUdeviceptr)ptr && range->kind == REGISTERED);
	return free_after_all_work(range);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *ptr, unsigned int flags)
{
	const struct range *range;

	ENTER_CONTEXT();
	range = range_find((CUdeviceptr)ptr);
	REQUIRE(range && (range->kind == PINNED || range->kind == REGISTERED));
	*address = (CUdeviceptr)ptr;
	return CUDA_SUCCESS;
}

static size_t channel_bytes(CUarray_format format)
{
	if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8)
		return 1;
	if (format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16)
		return 2;
	return format == CU_AD_FORMAT_HALF ? 2 : 4;
}

/* An array only takes up room. Nothing can be copied to it. */
static CUresult array_new(void **array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels)
{
	struct handle *handle;
	size_t bytes = 0;

	ENTER_CONTEXT();
	TRY(failure_if_due());
	REQUIRE(array && shape && shape->Width && levels);
	TRY(capture_check_unsafe());
	for (unsigned int i = 0; i < levels; i++)
		bytes += (shape->Width >> i ?: 1) * (shape->Height >> i ?: 1) *
			 (shape->Depth >> i ?: 1);
	bytes = round_up(bytes * shape->NumChannels * channel_bytes(shape->Format), GRANULE);
	TRY(card_charge(ctx->card, bytes));
	*array = handle = handle_new(sizeof(*handle), ctx);
	handle->bytes = bytes;
	return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat)
{
	REQUIRE(flat);
	return cuArray3DCreate_v2(array,
				  &(CUDA_ARRAY3D_DESCRIPTOR){ flat->Width, flat->Height, 0,
							      flat->Format, flat->NumChannels, 0 });
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
	return array_new((void **)array, shape, 1);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
				unsigned int levels)
{
	return array_new((void **)array, shape, levels);
}

CUresult cuArrayDestroy(CUarray array)
{
	ENTER();
	return handle_destroy(array);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
	ENTER();
	return handle_destroy(array);
}
