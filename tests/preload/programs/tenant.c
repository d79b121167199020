// SPDX-License-Identifier: MIT
/*
 * One of several processes on a card. Each line of its input is a command and a size in MiB, and
 * gets a line of output: a number that is 0 for success, and what else there is to say.
 */

#include <cuda.h>
#include <cumoor.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct cumoor_device *dev;
static CUcontext context;
static CUstream captured, own;
static char remark[64];

/* The last block of each kind. */
static void *pooled;
static CUdeviceptr plain, ordered;

static pthread_t worker;
static atomic_bool working;
static atomic_int steps, failed_steps;
static int (*step)(size_t size);
static size_t step_size;

static int device(void)
{
	return dev ? 0 : cumoor_device_get(0, &dev);
}

static int enter(size_t unused)
{
	CUresult result = context ? CUDA_SUCCESS : cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0);

	return result ?: cuCtxSetCurrent(context);
}

static int take_pooled(size_t size)
{
	return device() ?: cumoor_alloc(dev, size, NULL, &pooled);
}

static int take_plain(size_t size)
{
	return enter(0) ?: (int)cuMemAlloc(&plain, size);
}

/* Its pool keeps all that is freed, as frameworks have it do. */
static int take_ordered(size_t size)
{
	cuuint64_t all = UINT64_MAX;
	CUmemoryPool pool;
	int err = enter(0) ?: (int)cuDeviceGetDefaultMemPool(&pool, 0);

	if (!err)
		err = cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all);
	return err ?: (int)cuMemAllocAsync(&ordered, size, NULL);
}

static int take_pages(size_t size)
{
	CUmemAllocationProp prop = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
				     .location.type = CU_MEM_LOCATION_TYPE_DEVICE };
	CUmemGenericAllocationHandle handle;

	return enter(0) ?: (int)cuMemCreate(&handle, size, &prop, 0);
}

static int take_array(size_t size)
{
	CUDA_ARRAY_DESCRIPTOR shape = { 1 << 16, size >> 18, CU_AD_FORMAT_FLOAT, 1 };
	CUarray array;

	return enter(0) ?: (int)cuArrayCreate(&array, &shape);
}

static int take_by_graph(size_t size)
{
	CUDA_MEM_ALLOC_NODE_PARAMS block = {
		.poolProps = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
			       .location.type = CU_MEM_LOCATION_TYPE_DEVICE },
		.bytesize = size,
	};
	CUgraphExec exec;
	CUgraphNode node;
	CUgraph graph;
	int err = enter(0) ?: (int)cuGraphCreate(&graph, 0);

	err = err ?: (int)cuGraphAddMemAllocNode(&node, graph, NULL, 0, &block);
	err = err ?: (int)cuGraphInstantiateWithFlags(&exec, graph, 0);
	return err ?: (int)cuGraphLaunch(exec, NULL);
}

/* Only the layer would tell cumoor of it. With a size, its stream is a blocking one. */
static int begin_capture(size_t blocks)
{
	int err = enter(0) ?: (int)cuStreamCreate(&captured, blocks ? 0 : CU_STREAM_NON_BLOCKING);

	return err ?: (int)cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static int end_capture(size_t unused)
{
	CUgraph graph;

	return cuStreamEndCapture(captured, &graph) ?: cuGraphDestroy(graph);
}

static int promise_captures(size_t unused)
{
	cumoor_captures_report(0);
	return 0;
}

static int take_on_new_stream(size_t size)
{
	int err = device() ?: enter(0) ?: (int)cuStreamCreate(&own, CU_STREAM_NON_BLOCKING);

	return err ?: cumoor_alloc(dev, size, own, &pooled);
}

static int reserve(size_t size)
{
	return device() ?: cumoor_reserve(dev, size);
}

static int trim(size_t keep)
{
	return device() ?: cumoor_trim(dev, keep);
}

/* The pool's block goes as PyTorch's do, and nothing waits. */
static int give(size_t unused)
{
	int err = pooled ? cumoor_free_cached(dev, pooled) : 0;

	if (plain && !err)
		err = cuMemFree(plain);
	if (ordered && !err)
		err = cuMemFreeAsync(ordered, NULL);
	pooled = NULL;
	plain = ordered = 0;
	return err;
}

static int give_on_stream(size_t unused)
{
	int err = cumoor_free(dev, pooled, own);

	pooled = NULL;
	return err;
}

/* Most of the time, all of its memory is free. */
static void *work(void *unused)
{
	while (working) {
		failed_steps += step(step_size) || give(0) || cumoor_peaks_reset(dev);
		steps++;
		usleep(1000);
	}
	return NULL;
}

static int start_work(int (*take)(size_t size), size_t size)
{
	int err = device();

	step = take;
	step_size = size;
	working = true;
	err = err ?: pthread_create(&worker, NULL, work, NULL);
	while (!err && !steps)
		usleep(1000);
	return err;
}

static int work_pooled(size_t size)
{
	return start_work(take_pooled, size);
}

static int work_ordered(size_t size)
{
	return start_work(take_ordered, size);
}

static int stop(size_t unused)
{
	working = false;
	return pthread_join(worker, NULL) ?: failed_steps;
}

static void block_stream(void *unused)
{
	while (working)
		usleep(1000);
}

/* Queue work that lasts until `unstall`. */
static int stall(size_t unused)
{
	working = true;
	return cumoor_stream_call(dev, NULL, block_stream, NULL);
}

static int unstall(size_t unused)
{
	working = false;
	return 0;
}

static int reset(size_t unused)
{
	context = NULL;
	return cuDevicePrimaryCtxReset(0);
}

/* The child lasts until the input is closed, and reads none of it. */
static int leave_child(size_t unused)
{
	pid_t child = fork();

	if (!child)
		_exit(poll(&(struct pollfd){ .fd = STDIN_FILENO }, 1, -1) < 0);
	return child < 0;
}

static int report(size_t unused)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	int err = device() ?: cumoor_stats_get(dev, &stats);

	snprintf(remark, sizeof(remark), "%" PRIu64 " %" PRIu64,
		 (stats.reserved_bytes + stats.outside_reserved_bytes) >> 20,
		 stats.peak_used_bytes >> 20);
	return err;
}

static const struct {
	const char *name;
	int (*run)(size_t size);
} commands[] = {
	{ "context", enter },
	{ "pool", take_pooled },
	{ "pool-on-new-stream", take_on_new_stream },
	{ "plain", take_plain },
	{ "async", take_ordered },
	{ "pages", take_pages },
	{ "array", take_array },
	{ "graph", take_by_graph },
	{ "begin-capture", begin_capture },
	{ "end-capture", end_capture },
	{ "promise-captures", promise_captures },
	{ "reserve", reserve },
	{ "trim", trim },
	{ "free", give },
	{ "free-on-stream", give_on_stream },
	{ "work-pool", work_pooled },
	{ "work-async", work_ordered },
	{ "stop", stop },
	{ "stall", stall },
	{ "unstall", unstall },
	{ "reset", reset },
	{ "fork", leave_child },
	{ "report", report },
};

int main(void)
{
	char line[64];

	while (fgets(line, sizeof(line), stdin)) {
		size_t length = strcspn(line, " \n"), size = strtoull(line + length, NULL, 10)
							     << 20;
		int err = INT16_MAX;

		line[length] = remark[0] = '\0';
		for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++)
			if (!strcmp(commands[i].name, line))
				err = commands[i].run(size);
		printf("%d %s\n", err, err < 0 ? cumoor_error() : remark);
		fflush(stdout);
	}
	return 0;
}
