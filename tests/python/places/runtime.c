// SPDX-License-Identifier: MIT
/*
 * As much of the CUDA runtime as leak.c needs, on the stand-in driver. It is linked in statically,
 * with functions named as in the real one. One of its frames is of another size in every call.
 */

#include <alloca.h>
#include <cuda.h>
#include <cuda_runtime.h>

static __attribute__((noinline)) CUresult libcudart_static_0123(void **ptr, size_t size, int async)
{
	static size_t calls;
	volatile char *scratch = alloca(calls++ % 7 ? 16 : 1 << 20);
	CUcontext context;

	*scratch = 0;
	if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
		return CUDA_ERROR_UNKNOWN;
	return async ? cuMemAllocAsync((CUdeviceptr *)ptr, size, NULL)
		     : cuMemAlloc((CUdeviceptr *)ptr, size);
}

cudaError_t cudaMalloc(void **ptr, size_t size)
{
	return libcudart_static_0123(ptr, size, 0) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaMallocAsync(void **ptr, size_t size, cudaStream_t stream)
{
	return libcudart_static_0123(ptr, size, 1) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void *ptr)
{
	return cuMemFree((CUdeviceptr)ptr) ? cudaErrorInvalidValue : cudaSuccess;
}
