// SPDX-License-Identifier: MIT
/* Copying and filling. Addresses are checked at the call, and looked up again when the work runs.
 */

#include "driver.h"

#define ANY_CARD (~0U)

/* The ends of a copy that were pageable at the call, in its work's object. */
#define PAGEABLE_DST ((uintptr_t)1)
#define PAGEABLE_SRC ((uintptr_t)2)

char *bytes_at(CUdeviceptr ptr, bool pageable, size_t *size)
{
	const struct range *range = pageable ? NULL : range_find(ptr);

	if (pageable)
		return (char *)ptr;
	if (!range) {
		standin.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
		return NULL;
	}
	if (*size > range->base + range->size - ptr)
		*size = range->base + range->size - ptr;
	return range->backing ? range->backing->bytes + (ptr - range->base) : (char *)ptr;
}

static void run_copy(const struct work *work)
{
	uintptr_t ends = (uintptr_t)work->object;

	for (size_t done = 0, size; done < work->amount; done += size) {
		char *dst, *src;

		size = work->amount - done;
		dst = bytes_at(work->dst + done, ends & PAGEABLE_DST, &size);
		src = bytes_at(work->src + done, ends & PAGEABLE_SRC, &size);
		if (!dst || !src)
			return;
		memmove(dst, src, size);
	}
}

static void run_fill(const struct work *work)
{
	for (size_t done = 0, size; done < work->amount; done += size) {
		char *dst;

		size = work->amount - done;
		dst = bytes_at(work->dst + done, false, &size);
		if (!dst)
			return;
		memset(dst, (int)work->src, size);
	}
}

/*
 * What begins in an allocation must end in it, though mapped pages may follow each other if one of
 * @cards has access to them.
 */
static bool is_valid(CUdeviceptr ptr, size_t size, unsigned int cards)
{
	const struct range *range = range_find(ptr);

	if (!range)
		return ptr && !reservation_find(ptr);
	while (range && range->kind == MAPPED && range->access & cards) {
		if (ptr + size <= range->base + range->size)
			return true;
		range = range_find(range->base + range->size);
	}
	return range && range->kind != MAPPED && range->base <= ptr &&
	       size <= range->base + range->size - ptr;
}

static bool is_on_device(CUdeviceptr ptr)
{
	const struct range *range = range_find(ptr);

	return range && (range->backing || range->kind == MANAGED);
}

/* The cards that one end of a copy may be reached from: between two cards, only the stream's. */
static unsigned int cards_for(CUdeviceptr dst, CUdeviceptr src, CUstream s)
{
	if (is_on_device(dst) && is_on_device(src) &&
	    range_find(dst)->card != range_find(src)->card)
		return 1U << s->handle.ctx->card;
	return ANY_CARD;
}

/* With pageable memory any copy waits, and between two devices' addresses none does. */
CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s, bool synchronous)
{
	uintptr_t ends;

	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	if (!size)
		return CUDA_SUCCESS;
	REQUIRE(is_valid(dst, size, cards_for(dst, src, s)));
	REQUIRE(is_valid(src, size, cards_for(dst, src, s)));
	if (synchronous)
		TRY(capture_ruin(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	ends = (range_find(dst) ? 0 : PAGEABLE_DST) | (range_find(src) ? 0 : PAGEABLE_SRC);
	stream_submit(s, (struct work){ .run = run_copy,
					.object = (void *)ends,
					.dst = dst,
					.src = src,
					.amount = size });
	if (s->capture || (!ends && (!synchronous || (is_on_device(dst) && is_on_device(src)))))
		return CUDA_SUCCESS;
	queue_wait(s, s->queued);
	return standin.fault;
}

/* The calls that name a direction refuse pageable memory in the device's place. */
static CUresult check_known(CUdeviceptr ptr, size_t size)
{
	ENTER_CONTEXT();
	REQUIRE(!size || range_find(ptr));
	return CUDA_SUCCESS;
}

CUresult copy_in(CUdeviceptr dst, const void *src, size_t size, CUstream s, bool synchronous)
{
	TRY(check_known(dst, size));
	return copy(dst, (CUdeviceptr)src, size, s, synchronous);
}

CUresult copy_out(void *dst, CUdeviceptr src, size_t size, CUstream s, bool synchronous)
{
	TRY(check_known(src, size));
	return copy((CUdeviceptr)dst, src, size, s, synchronous);
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	return copy(dst, src, size, NULL, true);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s)
{
	return copy(dst, src, size, s, false);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dst, const void *src, size_t size)
{
	return copy_in(dst, src, size, NULL, true);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t size, CUstream s)
{
	return copy_in(dst, src, size, s, false);
}

CUresult cuMemcpyDtoH_v2(void *dst, CUdeviceptr src, size_t size)
{
	return copy_out(dst, src, size, NULL, true);
}

CUresult cuMemcpyDtoHAsync_v2(void *dst, CUdeviceptr src, size_t size, CUstream s)
{
	return copy_out(dst, src, size, s, false);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	TRY(check_known(src, size));
	return copy_in(dst, (const void *)src, size, NULL, true);
}

/* This needs no access from one card to the other, but a graph cannot record it. */
CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from,
			   size_t size, CUstream s)
{
	ENTER();
	TRY(stream_use(&s));
	TRY(handle_check(to));
	TRY(handle_check(from));
	TRY(capture_ruin(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	REQUIRE(is_on_device(dst) && is_valid(dst, size, 1U << to->card));
	REQUIRE(is_on_device(src) && is_valid(src, size, 1U << from->card));
	stream_submit(s, (struct work){ .run = run_copy, .dst = dst, .src = src, .amount = size });
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream s)
{
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	REQUIRE(range_find(dst) && is_valid(dst, size, ANY_CARD));
	stream_submit(s,
		      (struct work){ .run = run_fill, .dst = dst, .src = value, .amount = size });
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8_v2(CUdeviceptr dst, unsigned char value, size_t size)
{
	return cuMemsetD8Async(dst, value, size, NULL);
}
