// SPDX-License-Identifier: MIT
/*
 * A CUDA program that knows nothing of cumoor. It takes 6 MiB of device memory and 3 MiB of managed
 * memory. Then it obeys each line of its input:
 *
 *	pin MIB, device MIB	print the driver's result
 *	info			print the card's free and total MiB
 *	abort, kill		die of that
 */

#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

static void obey(const char *line)
{
	size_t size = strtoul(line + strcspn(line, " "), NULL, 10) * MIB, free_bytes, total;
	CUdeviceptr block;
	void *pinned;

	if (*line == 'p')
		printf("%d\n", cuMemHostAlloc(&pinned, size, 0));
	else if (*line == 'd')
		printf("%d\n", cuMemAlloc(&block, size));
	else if (*line == 'i' && !cuMemGetInfo(&free_bytes, &total))
		printf("%zu %zu\n", free_bytes / MIB, total / MIB);
	else
		raise(*line == 'k' ? SIGKILL : SIGABRT);
}

int main(void)
{
	CUdeviceptr block, managed;
	CUcontext context;
	CUdevice device;
	char line[32];

	if (cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device) ||
	    cuCtxSetCurrent(context) || cuMemAlloc(&block, 6 * MIB) ||
	    cuMemAllocManaged(&managed, 3 * MIB, CU_MEM_ATTACH_GLOBAL))
		return 1;
	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin))
		obey(line);
	return 0;
}
