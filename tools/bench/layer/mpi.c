// SPDX-License-Identifier: MIT
/*
 * Rank 0 sends device memory to rank 1. For each line "driver COUNT" or "pool COUNT" on its input,
 * it prints the median seconds of that many sends of a new block, from cuMemAlloc() or from
 * cumoor_alloc(). Only the second calls cumoor.
 */

#include <cuda.h>
#include <cumoor.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTES (200 << 20)
#define WORDS (BYTES / sizeof(uint32_t))
#define MAX_SENDS 64
#define MUST(call) must(call, #call)

struct request {
	char memory[16];
	int sends; /* 0 at the end of the input */
};

static int rank;
static uint32_t *host;

static void must(int err, const char *call)
{
	if (!err)
		return;
	fprintf(stderr, "rank %d: %s gave %d\n", rank, call, err);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static struct cumoor_device *device(void)
{
	struct cumoor_device *dev;

	MUST(cumoor_device_get(0, &dev));
	return dev;
}

static CUdeviceptr block_alloc(bool pool)
{
	CUdeviceptr block;
	void *ptr;

	if (pool) {
		MUST(cumoor_alloc(device(), BYTES, NULL, &ptr));
		return (CUdeviceptr)ptr;
	}
	MUST(cuMemAlloc(&block, BYTES));
	return block;
}

/* The next block has the same address and other pages, which MPI's caches must notice. */
static void block_free(bool pool, CUdeviceptr block)
{
	if (pool) {
		MUST(cumoor_free(device(), (void *)block, NULL));
		MUST(cumoor_trim(device(), 0));
	} else {
		MUST(cuMemFree(block));
	}
}

static void fill(CUdeviceptr block, uint32_t first)
{
	for (uint32_t i = 0; i < WORDS; i++)
		host[i] = first + i;
	MUST(cuMemcpyHtoD(block, host, BYTES));
}

static int count_wrong_words(CUdeviceptr block, uint32_t first)
{
	int wrong = 0;

	MUST(cuMemcpyDtoH(host, block, BYTES));
	for (uint32_t i = 0; i < WORDS; i++)
		wrong += host[i] != first + i;
	return wrong;
}

static double time_send(CUdeviceptr block)
{
	double start;

	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	if (rank)
		MPI_Recv((void *)block, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send((void *)block, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Wtime() - start;
}

static int ascending(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

/* No word is the same in two rounds. */
static double measure(const struct request *request, uint32_t round)
{
	bool pool = !strcmp(request->memory, "pool");
	CUdeviceptr block = block_alloc(pool);
	double seconds[MAX_SENDS];

	if (rank)
		MUST(cuMemsetD32(block, 0, WORDS));
	else
		fill(block, round);
	MUST(cuCtxSynchronize());
	for (int i = 0; i < request->sends; i++)
		seconds[i] = time_send(block);
	if (rank)
		MUST(count_wrong_words(block, round));
	block_free(pool, block);
	MPI_Barrier(MPI_COMM_WORLD);
	qsort(seconds, request->sends, sizeof(*seconds), ascending);
	return seconds[request->sends / 2];
}

static bool next_request(struct request *request)
{
	if (!rank && scanf("%15s %d", request->memory, &request->sends) != 2)
		request->sends = 0;
	MPI_Bcast(request, sizeof(*request), MPI_BYTE, 0, MPI_COMM_WORLD);
	return request->sends > 0 && request->sends <= MAX_SENDS;
}

int main(int argc, char **argv)
{
	struct request request = { 0 };
	CUcontext context;

	/* UCX wants a context when it starts. */
	if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) {
		fputs("there is no GPU to use\n", stderr);
		return 1;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MUST(cuMemAllocHost((void **)&host, BYTES));
	for (uint32_t round = 1; next_request(&request); round++) {
		double seconds = measure(&request, round);

		if (!rank) {
			printf("%g\n", seconds);
			fflush(stdout);
		}
	}
	return MPI_Finalize();
}
