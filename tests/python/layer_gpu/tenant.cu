// SPDX-License-Identifier: MIT
/* A plain CUDA job that takes and frees memory as it is told; see tenants.py. Sizes are in MiB. */

#include <cstdint>
#include <cstdio>
#include <cstring>

static void *block;
static bool ordered;

/* Its pool keeps all that is freed, as frameworks have it do. */
static cudaError_t take_ordered(size_t size)
{
	uint64_t all = UINT64_MAX;
	cudaMemPool_t pool;
	cudaError_t err = cudaDeviceGetDefaultMemPool(&pool, 0);

	if (!err)
		err = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all);
	return err ? err : cudaMallocAsync(&block, size, 0);
}

static cudaError_t run(const char *command, size_t size, size_t *figure)
{
	size_t total;

	if (!strcmp(command, "plain") || !strcmp(command, "async")) {
		ordered = *command == 'a';
		return ordered ? take_ordered(size) : cudaMalloc(&block, size);
	}
	if (!strcmp(command, "fill"))
		return cudaMemset(block, 1, size);
	if (!strcmp(command, "free"))
		return ordered ? cudaFreeAsync(block, 0) : cudaFree(block);
	if (!strcmp(command, "wait"))
		return cudaDeviceSynchronize();
	return cudaMemGetInfo(figure, &total);
}

int main()
{
	char command[16];
	size_t size;

	while (scanf("%15s", command) == 1) {
		size_t figure = 0;
		cudaError_t err;

		if (getchar() == '\n' || scanf("%zu", &size) != 1)
			size = 0;
		err = run(command, size << 20, &figure);
		if (err)
			printf("%d %s\n", err, cudaGetErrorString(cudaGetLastError()));
		else
			printf("0 %zu\n", figure >> 20);
		fflush(stdout);
	}
	return 0;
}
