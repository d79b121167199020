// SPDX-License-Identifier: MIT
/* A kernel on the runtime's own stream writes to a block of the pool. */

#include <cstdio>
#include <cumoor.h>

__global__ void count(int *numbers)
{
	numbers[threadIdx.x] = threadIdx.x;
}

int main()
{
	cumoor_device *dev;
	cudaStream_t stream;
	int numbers[32];
	void *block;

	if (cudaError_t error = cudaStreamCreate(&stream)) {
		fprintf(stderr, "cumoor %s: %s\n", cumoor_version(), cudaGetErrorString(error));
		return 77;
	}
	if (cumoor_device_get(0, &dev) || cumoor_alloc(dev, sizeof(numbers), stream, &block)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	count<<<1, 32, 0, stream>>>(static_cast<int *>(block));
	if (cumoor_copy(dev, numbers, block, sizeof(numbers), stream) ||
	    cumoor_free(dev, block, stream)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	return numbers[31] != 31;
}
