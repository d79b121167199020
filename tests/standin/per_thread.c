// SPDX-License-Identifier: MIT
/* The calls of a program built with --default-stream per-thread, where stream 0 is the thread's
 * own. */

#include "driver.h"

static CUstream own(CUstream s)
{
	return s ? s : CU_STREAM_PER_THREAD;
}

CUresult cuMemcpy_ptds(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	return copy(dst, src, size, CU_STREAM_PER_THREAD, true);
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr dst, const void *src, size_t size)
{
	return copy_in(dst, src, size, CU_STREAM_PER_THREAD, true);
}

CUresult cuMemcpyDtoH_v2_ptds(void *dst, CUdeviceptr src, size_t size)
{
	return copy_out(dst, src, size, CU_STREAM_PER_THREAD, true);
}

CUresult cuMemcpyAsync_ptsz(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s)
{
	return cuMemcpyAsync(dst, src, size, own(s));
}

CUresult cuMemcpyHtoDAsync_v2_ptsz(CUdeviceptr dst, const void *src, size_t size, CUstream s)
{
	return cuMemcpyHtoDAsync_v2(dst, src, size, own(s));
}

CUresult cuMemcpyDtoHAsync_v2_ptsz(void *dst, CUdeviceptr src, size_t size, CUstream s)
{
	return cuMemcpyDtoHAsync_v2(dst, src, size, own(s));
}

CUresult cuMemsetD8Async_ptsz(CUdeviceptr dst, unsigned char value, size_t size, CUstream s)
{
	return cuMemsetD8Async(dst, value, size, own(s));
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *ptr, size_t size, CUstream s)
{
	return cuMemAllocAsync(ptr, size, own(s));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream s)
{
	return cuMemAllocFromPoolAsync(ptr, size, pool, own(s));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr ptr, CUstream s)
{
	return cuMemFreeAsync(ptr, own(s));
}

CUresult cuStreamSynchronize_ptsz(CUstream s)
{
	return cuStreamSynchronize(own(s));
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream s, CUstreamCaptureMode mode)
{
	return cuStreamBeginCapture_v2(own(s), mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream s, CUgraph *graph)
{
	return cuStreamEndCapture(own(s), graph);
}

CUresult cuLaunchHostFunc_ptsz(CUstream s, CUhostFn function, void *data)
{
	return cuLaunchHostFunc(own(s), function, data);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream s)
{
	return cuGraphUpload(exec, own(s));
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream s)
{
	return cuGraphLaunch(exec, own(s));
}
