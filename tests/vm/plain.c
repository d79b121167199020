// SPDX-License-Identifier: MIT
/*
 * A CUDA program that knows nothing of cumoor. It takes 6 MiB of device memory and 3 MiB of managed
 * memory. Then it pins as many MiB as each line of its input says, and prints the driver's result.
 */

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)

int main(void)
{
	CUdeviceptr block, managed;
	CUcontext context;
	CUdevice device;
	char line[32];
	void *pinned;

	if (cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device) ||
	    cuCtxSetCurrent(context) || cuMemAlloc(&block, 6 * MIB) ||
	    cuMemAllocManaged(&managed, 3 * MIB, CU_MEM_ATTACH_GLOBAL))
		return 1;
	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin))
		printf("%d\n", cuMemHostAlloc(&pinned, strtoul(line, NULL, 10) * MIB, 0));
	return 0;
}
