/* SPDX-License-Identifier: MIT */
/* A device of the cuda platform, and making driver calls in its primary context. */
#ifndef CUMOOR_PLATFORM_CUDA_CONTEXT_H
#define CUMOOR_PLATFORM_CUDA_CONTEXT_H

#include "cumoor.h"
#include "platform/cuda/driver.h"
#include "sys/lock.h"

enum kernel {
	KERNEL_SCATTER,
	KERNEL_ADD,
	KERNELS
};

struct context {
	_Atomic CUcontext primary;
	int ordinal;
	CUdevice device;
	CUmemAllocationProp page; /* of device pages */
	bool host_memory_mapped;  /* kernels reach registered memory at its host address */
	struct mutex lock;	  /* guards kernels */
	CUfunction kernels[KERNELS];
};

/* Whether the context had to be made current; negative if that failed. */
static inline int enter(const struct context *c)
{
	CUcontext current;
	CUresult result = driver.cuCtxGetCurrent(&current);

	if (result == CUDA_SUCCESS && current == c->primary)
		return 0;
	if (result == CUDA_SUCCESS)
		result = driver.cuCtxPushCurrent(c->primary);
	return result == CUDA_SUCCESS ? 1 : driver_errno(result);
}

static inline int leave(int pushed, CUresult result)
{
	CUcontext popped;

	if (pushed)
		driver.cuCtxPopCurrent(&popped);
	return driver_check(result);
}

/* Make a driver call in the device's context, and leave the thread's as it was. */
#define IN_CONTEXT(ctx, call)                                        \
	({                                                           \
		int pushed_ = enter(ctx);                            \
		pushed_ < 0 ? pushed_ : leave(pushed_, driver.call); \
	})

#define WITHOUT_RUINING(result)                                             \
	({                                                                  \
		CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED; \
		int err_;                                                   \
                                                                            \
		driver.cuThreadExchangeStreamCaptureMode(&mode_);           \
		err_ = (result);                                            \
		driver.cuThreadExchangeStreamCaptureMode(&mode_);           \
		err_;                                                       \
	})

/*
 * The same, for a call that would otherwise ruin a capture that any thread has under way, even on
 * an unrelated stream.
 */
#define RELAXED(ctx, call) WITHOUT_RUINING(IN_CONTEXT(ctx, call))

/* Likewise, for giving back pages and addresses, which outlast their context. */
#define ANY_CONTEXT(call) WITHOUT_RUINING(driver_check(driver.call))

/* kernels.c */
int cuda_scatter(void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s);
int cuda_add(void *ctx, void *dst, const void *src, size_t count, enum cumoor_float type,
	     cumoor_stream s);

#endif
