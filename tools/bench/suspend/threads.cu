// SPDX-License-Identifier: MIT
/* Four threads that allocate, launch, copy and capture. It answers as the loops of jobs.py do. */

#include <poll.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int THREADS = 4, PASSES = 16;
constexpr size_t WORDS = 2 << 20, BYTES = WORDS * sizeof(uint32_t);

#define CHECK(call)                                                                \
	do {                                                                       \
		if (cudaError_t err = (call)) {                                    \
			fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(err)); \
			_exit(1);                                                  \
		}                                                                  \
	} while (0)

struct Worker {
	cudaStream_t stream;
	uint32_t *first, *pinned;
	std::vector<uint32_t> pageable = std::vector<uint32_t>(WORDS);
	uint64_t digest;
};

/* Every word bears on the result. */
__global__ static void stir(uint32_t *to, const uint32_t *from)
{
	size_t i = blockIdx.x * blockDim.x + threadIdx.x;
	uint32_t word = from[i] + 3 * from[(i * 5 + 1) % WORDS] + i;

	for (int round = 0; round < 200; round++)
		word = (word ^ word >> 15) * 0x2c1b3c6d;
	to[i] = word;
}

static void queue_passes(Worker &worker, uint32_t *both)
{
	CHECK(cudaMemcpyAsync(both, worker.first, BYTES, cudaMemcpyDefault, worker.stream));
	for (int pass = 0; pass < PASSES; pass++)
		stir<<<WORDS / 256, 256, 0, worker.stream>>>(both + (pass + 1) % 2 * WORDS,
							     both + pass % 2 * WORDS);
	CHECK(cudaGetLastError());
}

static void replay_passes(Worker &worker, uint32_t *both)
{
	cudaGraphExec_t runnable;
	cudaGraph_t graph;

	CHECK(cudaStreamBeginCapture(worker.stream, cudaStreamCaptureModeThreadLocal));
	queue_passes(worker, both);
	CHECK(cudaStreamEndCapture(worker.stream, &graph));
	CHECK(cudaGraphInstantiate(&runnable, graph));
	CHECK(cudaGraphLaunch(runnable, worker.stream));
	CHECK(cudaGraphExecDestroy(runnable));
	CHECK(cudaGraphDestroy(graph));
}

static void work(Worker &worker, int number)
{
	uint32_t *result = number % 2 ? worker.pageable.data() : worker.pinned, *both;

	CHECK(cudaMallocAsync(&both, 2 * BYTES, worker.stream));
	(number ? queue_passes : replay_passes)(worker, both);
	CHECK(cudaMemcpyAsync(result, both, BYTES, cudaMemcpyDefault, worker.stream));
	CHECK(cudaFreeAsync(both, worker.stream));
	CHECK(cudaStreamSynchronize(worker.stream));
	worker.digest = 0;
	for (size_t i = 0; i < WORDS; i++)
		worker.digest = worker.digest * 31 + result[i];
}

int main()
{
	std::vector<Worker> workers(THREADS);
	pollfd input = { STDIN_FILENO, POLLIN, 0 };

	setlinebuf(stdout);
	printf("= %d\n", getpid());
	for (Worker &worker : workers) {
		CHECK(cudaStreamCreateWithFlags(&worker.stream, cudaStreamNonBlocking));
		CHECK(cudaMalloc(&worker.first, BYTES));
		CHECK(cudaMallocHost(&worker.pinned, BYTES));
		CHECK(cudaMemsetAsync(worker.first, 1 + int(&worker - &workers[0]), BYTES,
				      worker.stream));
	}
	while (!poll(&input, 1, 0)) {
		std::vector<std::thread> threads;
		uint64_t digest = 0;

		for (int i = 0; i < THREADS; i++)
			threads.emplace_back(work, std::ref(workers[i]), i);
		for (int i = 0; i < THREADS; i++) {
			threads[i].join();
			digest = digest * 31 + workers[i].digest;
		}
		printf("= %016lx\n", digest);
	}
	return 0;
}
