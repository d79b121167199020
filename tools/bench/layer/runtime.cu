// SPDX-License-Identifier: MIT
/*
 * An ordinary program on CUDA's runtime. For each line "CASE NUMBER" on its input, it prints how
 * many seconds one such operation takes.
 */

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#define MUST(call) require(!(call), #call)

/* Short, so that the processes that are compared can take many turns. */
static const double TURN_SECONDS = 0.005;

static std::vector<char> host;
static char *device;

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "%s failed: %s\n", what, cudaGetErrorString(cudaGetLastError()));
	exit(1);
}

static __global__ void nothing()
{
}

template <class Operation> static double time_batch(long count, Operation operation)
{
	auto start = std::chrono::steady_clock::now();

	for (long i = 0; i < count; i++)
		operation();
	MUST(cudaDeviceSynchronize());
	return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/* The batches before the last one warm the caches. */
template <class Operation> static double time_one(Operation operation)
{
	for (long count = 1;; count *= 2) {
		double seconds = time_batch(count, operation);

		if (seconds >= TURN_SECONDS / 2)
			return seconds / count;
	}
}

/* Makes the two ends of a copy, with every page of the host's in memory. */
static double buffers(size_t size)
{
	host.assign(size, 1);
	MUST(cudaFree(device));
	MUST(cudaMalloc(&device, size));
	return 0;
}

static double copy_in(size_t size)
{
	return time_one(
		[=] { MUST(cudaMemcpy(device, host.data(), size, cudaMemcpyHostToDevice)); });
}

static double copy_out(size_t size)
{
	return time_one(
		[=] { MUST(cudaMemcpy(host.data(), device, size, cudaMemcpyDeviceToHost)); });
}

static double copy_once(size_t size)
{
	return time_batch(
		1, [=] { MUST(cudaMemcpy(device, host.data(), size, cudaMemcpyHostToDevice)); });
}

/* A fast copy is worth nothing unless the bytes arrive. */
static double round_trip(size_t size)
{
	size_t *words = (size_t *)host.data(), count = size / sizeof(*words), wrong = 0;

	for (size_t i = 0; i < count; i++)
		words[i] = ~i;
	copy_once(size);
	memset(words, 0, size);
	MUST(cudaMemcpy(words, device, size, cudaMemcpyDeviceToHost));
	for (size_t i = 0; i < count; i++)
		wrong += words[i] != ~i;
	require(!wrong, "comparing the bytes");
	return 0;
}

static double malloc_device(size_t size)
{
	return time_one([=] {
		void *block;

		MUST(cudaMalloc(&block, size));
		MUST(cudaFree(block));
	});
}

/* By default the driver gives its pool back at each wait. A careful program tells it not to. */
static double malloc_async(size_t size)
{
	uint64_t keep = UINT64_MAX;
	cudaMemPool_t pool;

	MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
	MUST(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
	return time_one([=] {
		void *block;

		MUST(cudaMallocAsync(&block, size, cudaStreamPerThread));
		MUST(cudaFreeAsync(block, cudaStreamPerThread));
	});
}

static double malloc_host(size_t size)
{
	return time_one([=] {
		void *block;

		MUST(cudaMallocHost(&block, size));
		MUST(cudaFreeHost(block));
	});
}

static double sort(size_t count)
{
	return time_one([=] {
		thrust::device_vector<int> numbers(count);

		thrust::sequence(numbers.begin(), numbers.end(), (int)count, -1);
		thrust::sort(numbers.begin(), numbers.end());
		require(numbers.front() == 1, "sorting");
	});
}

static double launch(size_t count)
{
	return time_batch(count, [] { nothing<<<1, 1>>>(); }) / count;
}

int main()
{
	const std::map<std::string, double (*)(size_t)> cases = {
		{ "buffers", buffers },	   { "in", copy_in },	    { "out", copy_out },
		{ "once", copy_once },	   { "check", round_trip }, { "malloc", malloc_device },
		{ "async", malloc_async }, { "host", malloc_host }, { "thrust", sort },
		{ "launch", launch },
	};
	std::string name;
	size_t number;

	while (std::cin >> name >> number) {
		/* Takes the card back from the process that had the last turn. */
		launch(1);
		std::cout << cases.at(name)(number) << std::endl;
	}
}
