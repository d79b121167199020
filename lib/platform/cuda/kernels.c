// SPDX-License-Identifier: MIT
/* The cuda platform's operations that launch a kernel. */

#include <errno.h>

#include "platform/cuda/add.h"
#include "platform/cuda/context.h"
#include "platform/cuda/scatter.h"
#include "platform/pause.h"
#include "sys/util.h"

#define SMALLEST_PAGE (64 * KIB)

/* At first need, since compiling takes longer than most transfers. */
static int kernel_load(struct context *c, enum kernel kernel, CUfunction *function)
{
	static const struct {
		const char *name, *ptx;
	} sources[KERNELS] = {
		[KERNEL_SCATTER] = { "scatter", scatter_ptx },
		[KERNEL_ADD] = { "accumulate", add_ptx },
	};
	CUmodule module;
	int err = 0;

	mutex_lock(&c->lock);
	if (!c->kernels[kernel]) {
		err = RELAXED(c, cuModuleLoadData(&module, sources[kernel].ptx));
		if (!err)
			err = RELAXED(c, cuModuleGetFunction(&c->kernels[kernel], module,
							     sources[kernel].name));
	}
	*function = c->kernels[kernel];
	mutex_unlock(&c->lock);
	return err;
}

/* @last is the address that was asked about before. */
static bool is_within_reach(const struct context *c, const void *ptr, CUdeviceptr *last)
{
	CUpointer_attribute attributes[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL };
	unsigned int type = 0;
	int ordinal = c->ordinal;
	void *results[] = { &type, &ordinal };

	if ((CUdeviceptr)ptr / SMALLEST_PAGE == *last / SMALLEST_PAGE)
		return true;
	*last = (CUdeviceptr)ptr;
	if (IN_CONTEXT(c, cuPointerGetAttributes(2, attributes, results, *last)))
		return false;
	return type == CU_MEMORYTYPE_HOST || ordinal == c->ordinal;
}

/* A copy can reach another card's memory, but a kernel's access there would kill the context. */
static bool all_on_this_card(const struct context *c, const struct cumoor_piece *pieces,
			     size_t count)
{
	CUdeviceptr dst = 0, src = 0;

	for (size_t i = 0; i < count; i++)
		if (!is_within_reach(c, pieces[i].dst, &dst) ||
		    !is_within_reach(c, pieces[i].src, &src))
			return false;
	return true;
}

int cuda_scatter(void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s)
{
	struct context *c = ctx;
	void *arguments[] = { &pieces };
	CUfunction function;

	PAUSE_SCOPE();
	if (!c->host_memory_mapped || !all_on_this_card(c, pieces, count) ||
	    kernel_load(c, KERNEL_SCATTER, &function))
		return -ENOTSUP;
	return IN_CONTEXT(c, cuLaunchKernel(function, count, 1, 1, SCATTER_THREADS, 1, 1, 0, s,
					    arguments, NULL));
}

int cuda_add(void *ctx, void *dst, const void *src, size_t count, enum cumoor_float type,
	     cumoor_stream s)
{
	unsigned int blocks = min_u64(round_up(count, ADD_THREADS) / ADD_THREADS, ADD_BLOCKS);
	void *arguments[] = { &dst, &src, &count, &type };
	CUfunction function;
	int err = kernel_load(ctx, KERNEL_ADD, &function);

	PAUSE_SCOPE();
	if (err || !count)
		return err;
	return IN_CONTEXT(ctx, cuLaunchKernel(function, blocks, 1, 1, ADD_THREADS, 1, 1, 0, s,
					      arguments, NULL));
}
