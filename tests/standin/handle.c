// SPDX-License-Identifier: MIT
/* The life of the objects that the driver hands out. */

#include "driver.h"

static struct handle *handles;

void *handle_new(size_t size, CUcontext ctx)
{
	struct handle *handle = calloc(1, size);

	if (!handle)
		abort();
	*handle = (struct handle){ .next = handles, .ctx = ctx };
	handles = handle;
	return handle;
}

CUresult handle_check(const void *object)
{
	const struct handle *handle = object;

	if (!handle)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!handle->dead)
		return CUDA_SUCCESS;
	standin.stale_uses++;
	return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult handle_destroy(void *object)
{
	struct handle *handle = object;

	TRY(handle_check(handle));
	if (handle->bytes)
		card_refund(handle->ctx->card, handle->bytes);
	handle->dead = true;
	return CUDA_SUCCESS;
}

void handles_destroy(CUcontext ctx)
{
	for (struct handle *handle = handles; handle; handle = handle->next)
		if (handle->ctx == ctx && !handle->dead)
			handle_destroy(handle);
}
