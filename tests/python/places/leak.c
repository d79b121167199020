// SPDX-License-Identifier: MIT
/* A program that knows nothing of cumoor, and leaks in one of its functions until its input ends.
 */

#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB (1 << 20)
#define CHECK(call) ((call) ? exit(__LINE__) : (void)0)
#define APART static __attribute__((noinline)) void

static void *block;

APART make_grid(void)
{
	CHECK(cudaMalloc(&block, 32 * MIB));
}

APART solve(void)
{
	CHECK(cudaMalloc(&block, 64 * MIB));
	CHECK(cudaFree(block));
}

APART keep_history(void)
{
	CHECK(cudaMalloc(&block, 4 * MIB)); /* the leak */
}

APART keep_samples(void)
{
	CHECK(cudaMallocAsync(&block, 2 * MIB, 0));
}

int main(void)
{
	make_grid();
	for (volatile int step = 0; step < 10; step++) {
		solve();
		keep_history();
		keep_samples();
	}
	printf("%d\n", cudaMalloc(&block, 4096UL * MIB));
	fflush(stdout);
	return getchar() != EOF;
}
