// SPDX-License-Identifier: MIT
/* An ordinary program on CUDA's runtime. Its argument names a case, which prints JSON. */

#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define MUST(call) must(call, #call)

static const size_t MIB = 1 << 20;

static void must(int err, const char *call)
{
	if (!err)
		return;
	fprintf(stderr, "%s gave %d\n", call, err);
	exit(1);
}

static __global__ void scramble(unsigned *words, size_t count)
{
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
	     i += gridDim.x * blockDim.x)
		words[i] = words[i] * 3 + 1;
}

static void upload(unsigned *block, size_t count, unsigned first)
{
	std::vector<unsigned> words(count);

	std::iota(words.begin(), words.end(), first);
	MUST(cudaMemcpy(block, words.data(), count * 4, cudaMemcpyHostToDevice));
}

/* Whether the block holds what upload() and then scramble() leave. */
static bool is_scrambled(const unsigned *block, size_t count, unsigned first)
{
	std::vector<unsigned> words(count);

	MUST(cudaMemcpy(words.data(), block, count * 4, cudaMemcpyDeviceToHost));
	for (unsigned word : words)
		if (word != first++ * 3 + 1)
			return false;
	return true;
}

/* Only the default stream orders the two copies and the kernel. They are large enough to stage. */
static bool computes(unsigned *block, unsigned first)
{
	const size_t count = 10 * MIB + 1;

	upload(block, count, first);
	scramble<<<64, 256>>>(block, count);
	return is_scrambled(block, count, first);
}

static void compute(char **)
{
	int right[2] = {};
	auto work = [&](int thread) {
		for (unsigned round = 0; round < 2; round++) {
			unsigned *plain, *ordered;

			MUST(cudaMalloc(&plain, 41 * MIB));
			MUST(cudaMallocAsync(&ordered, 41 * MIB, 0));
			right[thread] += computes(plain, round + thread * 10);
			right[thread] += computes(ordered, round + thread * 10 + 5);
			MUST(cudaFree(plain));
			MUST(cudaFreeAsync(ordered, 0));
		}
		MUST(cudaStreamSynchronize(0));
	};
	std::thread other(work, 1);

	work(0);
	other.join();
	printf("[%d, %d]\n", right[0], right[1]);
}

/* Prints how many blocks of five it gets. What it frees must then be there for the next call. */
template <class Block, class Take, class Give> static void fill(Take take, Give give)
{
	std::vector<Block> blocks;
	cudaError_t err = cudaSuccess;
	Block block;

	while (blocks.size() < 5 && !(err = take(&block)))
		blocks.push_back(block);
	MUST(err == cudaErrorMemoryAllocation ? cudaSuccess : err);
	cudaGetLastError();
	printf("%zu", blocks.size());
	for (Block each : blocks)
		MUST(give(each));
	MUST(cudaDeviceSynchronize());
}

static void exhaust(char **)
{
	cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
	const size_t size = 300 * MIB, row = 32768;
	size_t pitch;

	printf("{\"plain\": ");
	fill<void *>([&](void **block) { return cudaMalloc(block, size); }, cudaFree);
	printf(", \"async\": ");
	fill<void *>([&](void **block) { return cudaMallocAsync(block, size, 0); },
		     [](void *block) { return cudaFreeAsync(block, 0); });
	printf(", \"pitched\": ");
	fill<void *>([&](void **block) { return cudaMallocPitch(block, &pitch, row, size / row); },
		     cudaFree);
	printf(", \"array\": ");
	fill<cudaArray_t>(
		[&](cudaArray_t *array) {
			return cudaMallocArray(array, &format, row / 4, size / row);
		},
		cudaFreeArray);
	printf(", \"pinned\": ");
	fill<void *>([&](void **block) { return cudaMallocHost(block, size / 4); }, cudaFreeHost);
	puts("}");
}

/* Until its input ends. */
static void hold(char **)
{
	void *device, *pinned;

	MUST(cudaMalloc(&device, 300 * MIB));
	MUST(cudaMallocHost(&pinned, 64 * MIB));
	getchar();
}

/* The arguments are a count of words, and a handle in hexadecimal. */
static void ipc_child(char **argv)
{
	cudaIpcMemHandle_t handle;
	void *block;

	for (size_t i = 0; i < sizeof(handle); i++)
		sscanf(argv[3] + 2 * i, "%2hhx", (unsigned char *)&handle.reserved[i]);
	MUST(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
	scramble<<<64, 256>>>((unsigned *)block, atol(argv[2]));
	MUST(cudaDeviceSynchronize());
	MUST(cudaIpcCloseMemHandle(block));
}

static void lend(const char *program, unsigned *block, size_t count)
{
	std::string command =
		"'" + std::string(program) + "' ipc-child " + std::to_string(count) + " ";
	cudaIpcMemHandle_t handle;
	char digits[3];

	MUST(cudaIpcGetMemHandle(&handle, block));
	for (unsigned char byte : handle.reserved) {
		snprintf(digits, sizeof(digits), "%02x", byte);
		command += digits;
	}
	MUST(cudaDeviceSynchronize());
	MUST(system(command.c_str()));
}

/* Each block has a neighbour before it, so in a pool it does not begin where a page does. */
static void ipc(char **argv)
{
	int right = 0;

	for (size_t count : { (size_t)1001, 17 * MIB + 1 }) {
		unsigned *neighbour, *block;

		MUST(cudaMalloc(&neighbour, count * 4));
		MUST(cudaMalloc(&block, count * 4));
		upload(neighbour, count, 1);
		upload(block, count, 2);
		scramble<<<64, 256>>>(neighbour, count);
		lend(argv[0], block, count);
		right += is_scrambled(neighbour, count, 1) && is_scrambled(block, count, 2);
		MUST(cudaFree(block));
		MUST(cudaFree(neighbour));
	}
	printf("%d\n", right);
}

/* It frees nothing: the reset does. */
static void reset(char **)
{
	int right = 0;

	for (unsigned round = 0; round < 3; round++) {
		unsigned *block;
		void *pinned;

		MUST(cudaMalloc(&block, 600 * MIB));
		MUST(cudaMallocHost(&pinned, 100 * MIB));
		right += computes(block, round) && computes(block, round + 5);
		MUST(cudaDeviceReset());
	}
	printf("%d\n", right);
}

/* Write a word that many bytes into a block of 1 KiB. Only for compute-sanitizer. */
static void stray(char **argv)
{
	char *block;

	MUST(cudaMalloc(&block, 1024));
	scramble<<<1, 1>>>((unsigned *)(block + atol(argv[2])), 1);
	printf("%d\n", cudaDeviceSynchronize());
}

int main(int, char **argv)
{
	const std::map<std::string, void (*)(char **)> cases = {
		{ "compute", compute }, { "exhaust", exhaust },	    { "hold", hold },
		{ "ipc", ipc },		{ "ipc-child", ipc_child }, { "reset", reset },
		{ "stray", stray },
	};

	cases.at(argv[1])(argv);
}
