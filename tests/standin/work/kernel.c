// SPDX-License-Identifier: MIT
/* STANDIN_KERNEL. As on a card, nothing checks its address until it runs. */

#include "driver.h"

static void run_kernel(const struct work *work)
{
	for (size_t done = 0, size; done < work->amount; done += size) {
		uint64_t *words;

		size = work->amount - done;
		words = (uint64_t *)bytes_at(work->dst + done, false, &size);
		if (!words)
			return;
		for (size_t i = 0; i < size / sizeof(*words); i++)
			words[i] = standin_mix(words[i], work->src);
	}
}

/* They last as long as the context. */
CUresult stacks_grow(CUcontext ctx)
{
	struct handle *stacks;

	if (!standin.stack_bytes)
		return CUDA_SUCCESS;
	TRY(card_charge(ctx->card, standin.stack_bytes));
	stacks = handle_new(sizeof(*stacks), ctx);
	stacks->bytes = atomic_exchange(&standin.stack_bytes, 0);
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			unsigned int block_z, unsigned int shared, CUstream s, void **arguments,
			void **extra)
{
	uint64_t threads = (uint64_t)grid_x * grid_y * grid_z * block_x * block_y * block_z;

	if (function != STANDIN_KERNEL)
		return CUDA_ERROR_INVALID_HANDLE;
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	REQUIRE(threads && !shared && arguments && !extra);
	TRY(stacks_grow(s->handle.ctx));
	stream_submit(s, (struct work){ .run = run_kernel,
					.dst = *(CUdeviceptr *)arguments[0],
					.src = *(uint64_t *)arguments[1],
					.amount = threads * sizeof(uint64_t) });
	return CUDA_SUCCESS;
}
