// SPDX-License-Identifier: MIT
/* worker.py, as an ordinary program on CUDA's runtime. */

#include <cuda_runtime.h>

#include <cstdio>
#include <cstring>

int main()
{
	size_t mib, free_bytes = 0, total = 0;
	char verb[16];
	void *block;

	while (scanf("%15s %zu", verb, &mib) == 2) {
		cudaError_t err;

		if (!strcmp(verb, "info"))
			err = cudaMemGetInfo(&free_bytes, &total);
		else if (!strcmp(verb, "pin"))
			err = cudaMallocHost(&block, mib << 20);
		else
			err = cudaMalloc(&block, mib << 20);
		if (err)
			printf("%s %s\n", err == cudaErrorMemoryAllocation ? "no" : "failed",
			       cudaGetErrorString(cudaGetLastError()));
		else if (!strcmp(verb, "info"))
			printf("%zu %zu\n", free_bytes >> 20, total >> 20);
		else
			puts("ok");
		fflush(stdout);
	}
	return 0;
}
