// SPDX-License-Identifier: MIT
/* Take 64 MiB twice, knowing nothing of cumoor, and print the driver's two results. */

#include <cuda.h>
#include <stdio.h>

int main(void)
{
	CUresult first, second;
	CUdeviceptr ptr;
	CUcontext ctx;

	if (cuInit(0) || cuDevicePrimaryCtxRetain(&ctx, 0) || cuCtxSetCurrent(ctx))
		return 1;
	first = cuMemAlloc(&ptr, 64 << 20);
	second = cuMemAlloc(&ptr, 64 << 20);
	printf("results %d %d\n", first, second);
	return 0;
}
