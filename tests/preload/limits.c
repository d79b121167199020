// SPDX-License-Identifier: MIT
/* Only a limit that somebody set refuses, and every query of memory then tells of it. */

#include "preload/support/counts.h"
#include "preload/support/kinds.h"
#include "preload/support/processes.h"
#include "rig/heap.h"

#define SIZE (32 * MIB)
#define LIMIT (80 * MIB) /* two fit */

static CUcontext begin_limited(enum mode mode)
{
	capture_errors();
	setenv("CUMOOR_DEVICE_LIMIT", "80M", 1);
	setenv("CUMOOR_PINNED_LIMIT", "80M", 1);
	return begin(mode);
}

static size_t available_bytes(void)
{
	size_t available, total;

	CU(cuMemGetInfo_v2(&available, &total));
	return available;
}

TEST_KINDS(past_the_limit_is_out_of_memory_until_something_is_freed)
{
	const struct kind *kind = KIND_OF(_i);
	int where = kind->pinned ? PINNED : 0;
	uint64_t first, refused;

	begin_limited(MODE_OF(_i));
	first = get_memory(kind, SIZE);
	get_memory(kind, SIZE);
	GIVES(CUDA_ERROR_OUT_OF_MEMORY, kind->get(SIZE, &refused));
	GIVES(CUDA_ERROR_OUT_OF_MEMORY, kind->get(SIZE, &refused));
	ck_assert_int_eq(count_occurrences(read_text("errors"), "out of"), 1);
	ck_assert_uint_eq(used_on(where), 2 * SIZE);
	ck_assert_uint_le(reserved_on(where), LIMIT);
	if (find_standin() && !kind->pinned)
		ck_assert_uint_le(find_standin()->used_bytes[0], STANDIN_CONTEXT_BYTES + LIMIT);
	CU(kind->put(first));
	get_memory(kind, SIZE);
}

TEST_MODES(the_pool_and_the_driver_share_one_limit)
{
	CUdeviceptr ptr;
	void *block, *refused;

	begin_limited(_i);
	start();
	block = alloc(48 * MIB, NULL);
	GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&ptr, 48 * MIB));
	release(block, NULL);
	ptr = allocate(48 * MIB); /* the pool's idle memory makes room */
	FAILS(-ENOMEM, "limit", cumoor_alloc(dev, 48 * MIB, NULL, &refused));
	CU(cuMemFree_v2(ptr));
	alloc(48 * MIB, NULL);
}

TEST_MODES(what_a_drivers_pool_has_let_go_is_room_again)
{
	CUdeviceptr ptr;

	begin_limited(_i);
	CU(cuMemAllocFromPoolAsync(&ptr, 2 * SIZE, create_pool(0), NULL));
	CU(cuMemFreeAsync(ptr, NULL));
	CU(cuStreamSynchronize(NULL));
	allocate(2 * SIZE);
}

TEST_MODES(a_drivers_pool_may_reuse_what_it_holds_at_the_limit)
{
	CUmemoryPool pool;
	CUdeviceptr ptr;

	begin_limited(_i);
	pool = create_pool(0);
	for (int i = 0; i < 5; i++) {
		CU(cuMemAllocFromPoolAsync(&ptr, 2 * SIZE, pool, NULL));
		CU(cuMemFreeAsync(ptr, NULL));
	}
}

TEST_MODES(a_graph_that_would_pass_the_limit_does_not_run)
{
	CUdeviceptr mark, ptr;
	CUstream s;

	begin_limited(_i);
	mark = allocate(SIZE);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemsetD8Async(mark, 1, KIB, s));
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemAllocAsync(&ptr, 2 * SIZE, s));
	CU(cuMemsetD8Async(mark, 2, KIB, s));
	CU(cuMemFreeAsync(ptr, s));
	GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuGraphLaunch(instantiate(s), s));
	CU(cuStreamSynchronize(s));
	assert_filled(mark, 1, KIB);
	allocate(SIZE);
}

static atomic_bool enough;

static void *keep_waiting(void *ctx)
{
	CU(cuCtxSetCurrent(ctx));
	while (!enough)
		CU(cuStreamSynchronize(CU_STREAM_PER_THREAD));
	return NULL;
}

/* A wait reads the driver's counts too, and so may be the first to see that they have grown. */
TEST(a_graph_does_not_slip_past_the_limit_while_another_thread_waits)
{
	CUDA_MEM_ALLOC_NODE_PARAMS block = {
		.poolProps = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
			       .location.type = CU_MEM_LOCATION_TYPE_DEVICE },
		.bytesize = 2 * SIZE,
	};
	CUcontext ctx = begin_limited(LAYER_ON);
	CUgraphExec exec;
	CUgraphNode node;
	pthread_t thread;
	CUdeviceptr ptr;
	CUgraph graph;

	CU(cuMemAllocAsync(&ptr, KIB, NULL));
	CU(cuGraphCreate(&graph, 0));
	CU(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &block));
	CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
	OK(pthread_create(&thread, NULL, keep_waiting, ctx));
	for (int i = affordable(find_standin() ? 5000 : 50); i > 0; i--)
		GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuGraphLaunch(exec, NULL));
	enough = true;
	OK(pthread_join(thread, NULL));
}

TEST_MODES(stagings_memory_gives_way_to_the_programs)
{
	void *pinned;

	begin_limited(_i);
	start_staging();
	ck_assert_uint_gt(reserved_on(PINNED), 0);
	CU(cuMemHostAlloc(&pinned, LIMIT, 0));
}

/* A launcher gives each rank a share of the defaults, which bounds only the pools. */
TEST_MODES(a_limit_that_nobody_set_refuses_nothing)
{
	size_t total, whole;
	void *pinned;

	setenv("CUMOOR_DEVICE_LIMIT_ORIGIN", "80M/", 1);
	setenv("CUMOOR_PINNED_LIMIT_ORIGIN", "80M/", 1);
	begin_limited(_i);
	allocate(LIMIT + SIZE);
	CU(cuMemHostAlloc(&pinned, LIMIT + SIZE, 0));
	CU(cuDeviceTotalMem_v2(&total, 0));
	CU(DRIVER(cuDeviceTotalMem_v2)(&whole, 0));
	ck_assert_uint_eq(total, whole);
	ck_assert_str_eq(read_text("errors"), "");
}

TEST_MODES(without_a_limit_the_whole_card_can_be_had)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page;
	size_t all = STANDIN_CARD_BYTES - STANDIN_CONTEXT_BYTES;
	CUdeviceptr ptr;

	need_standin("other suites use a real card at the same time");
	capture_errors();
	begin(_i);
	ptr = allocate(all);
	GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&(CUdeviceptr){ 0 }, SIZE));
	ck_assert_uint_eq(used_on(0), all);
	CU(cuMemFree_v2(ptr));
	CU(cuMemCreate(&page, all, &prop, 0)); /* though the pool may have kept it */
}

/* A kernel's stacks, and a module, take memory that no allocation has asked for. */
TEST_LOOP(a_launch_has_the_memory_that_was_freed_and_runs_once, (2 * MODES))
{
	struct standin *card = need_standin("other suites use a real card at the same time");
	uint64_t value = 7, word;
	void *arguments[] = { NULL, &value };
	CUgraphExec graph;
	CUdeviceptr ptr;
	CUstream s;

	begin(_i % MODES);
	s = create_stream(CU_STREAM_DEFAULT);
	ptr = allocate(KIB);
	arguments[0] = &ptr;
	CU(cuMemsetD8_v2(ptr, 0, KIB));
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuLaunchKernel(STANDIN_KERNEL, 1, 1, 1, 1, 1, 1, 0, s, arguments, NULL));
	graph = instantiate(s);
	for (int fits = 0; fits < 2; fits++) {
		CU(cuMemFree_v2(allocate(3 * GIB)));
		card->stack_bytes = fits ? 2 * GIB : STANDIN_CARD_BYTES;
		GIVES(fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY,
		      _i / MODES ? cuGraphLaunch(graph, s)
				 : cuLaunchKernel(STANDIN_KERNEL, 1, 1, 1, 1, 1, 1, 0, s, arguments,
						  NULL));
	}
	CU(cuMemcpyDtoH_v2(&word, ptr, sizeof(word)));
	ck_assert_uint_eq(word, standin_mix(0, value));
}

TEST_MODES(managed_memory_has_the_room_that_was_freed)
{
	struct standin *card = need_standin("other suites use a real card at the same time");
	CUdeviceptr ptr;

	begin(_i);
	CU(cuMemFree_v2(allocate(3 * GIB)));
	CU(cuMemAllocManaged(&ptr, 2 * GIB, CU_MEM_ATTACH_GLOBAL));
	ck_assert_uint_ge(STANDIN_CARD_BYTES - card->used_bytes[0], 2 * GIB);
}

/* The context takes memory through no call. That is nobody's block, but it is not free either. */
TEST_LOOP(what_contexts_take_is_not_hidden, (2 * MODES))
{
	size_t available, total;

	need_standin("other suites use a real card at the same time");
	if (_i / MODES)
		setenv("CUMOOR_DEVICE_LIMIT", "4090M", 1);
	begin(_i % MODES);
	allocate(SIZE);
	ck_assert_uint_eq(used_on(0), SIZE);
	CU(DRIVER(cuMemGetInfo_v2)(&available, &total));
	ck_assert_uint_eq(available_bytes(), available);
}

/* Both versions must agree with each other. */
static struct nvml_memory ask_nvml(struct nvml_device *device)
{
	struct nvml_memory_v2 newer = { .version = NVML_MEMORY_V2 };
	struct nvml_memory older;

	OK(NVML(nvmlDeviceGetMemoryInfo, device, &older));
	OK(NVML(nvmlDeviceGetMemoryInfo_v2, device, &newer));
	ck_assert_uint_eq(older.total, newer.total);
	ck_assert_uint_eq(older.free, newer.free);
	ck_assert_uint_eq(older.free + older.used, older.total);
	ck_assert_uint_eq(newer.free + newer.used + newer.reserved, newer.total);
	return older;
}

static struct nvml_memory ask_nvml_of(CUdevice card)
{
	struct nvml_device *device;
	char pci[32];

	CU(cuDeviceGetPCIBusId(pci, sizeof(pci), card));
	OK(NVML(nvmlDeviceGetHandleByPciBusId_v2, pci, &device));
	return ask_nvml(device);
}

TEST_MODES(every_query_tells_of_the_limit)
{
	size_t available, total;

	begin_limited(_i);
	allocate(SIZE);
	CU(cuMemGetInfo_v2(&available, &total));
	ck_assert_uint_eq(total, LIMIT);
	ck_assert_uint_eq(available, LIMIT - SIZE);
	CU(cuDeviceTotalMem_v2(&total, 0));
	ck_assert_uint_eq(total, LIMIT);
	ck_assert_uint_eq(ask_nvml_of(0).total, LIMIT);
	ck_assert_uint_eq(ask_nvml_of(0).free, available);
}

TEST_MODES(all_that_is_said_to_be_free_can_be_had)
{
	begin_limited(_i);
	start();
	alloc(SIZE, NULL);
	ck_assert_uint_eq(available_bytes(), LIMIT - SIZE);
	allocate(available_bytes());
	ck_assert_uint_eq(available_bytes(), 0);
}

/* A program that sizes a cache from free memory must get back what it has freed. */
TEST_MODES(what_is_freed_is_said_to_be_free)
{
	begin_limited(_i);
	CU(cuMemFree_v2(allocate(2 * SIZE)));
	ck_assert_uint_eq(available_bytes(), LIMIT);
}

TEST(nvml_tells_of_the_limit_without_starting_cuda)
{
	struct nvml_device *device;
	int count;

	setenv("CUMOOR_DEVICE_LIMIT", "80M", 1);
	OK(NVML(nvmlDeviceGetHandleByIndex_v2, 0, &device));
	ck_assert_uint_eq(ask_nvml(device).total, LIMIT);
	GIVES(CUDA_ERROR_NOT_INITIALIZED, cuDeviceGetCount(&count));
}

TEST_MODES(each_card_has_the_limit_to_itself)
{
	need_standin("it takes two cards");
	begin_limited(_i);
	allocate(2 * SIZE);
	enter_primary(1);
	allocate(SIZE);
	ck_assert_uint_eq(available_bytes(), LIMIT - SIZE);
	ck_assert_uint_eq(ask_nvml_of(0).free, LIMIT - 2 * SIZE);
	ck_assert_uint_eq(ask_nvml_of(1).free, LIMIT - SIZE);
}

TEST(a_limit_may_be_a_share_of_the_card)
{
	size_t total, whole;

	setenv("CUMOOR_DEVICE_LIMIT", "25%", 1);
	begin(LAYER_ON);
	CU(cuDeviceTotalMem_v2(&total, 0));
	CU(DRIVER(cuDeviceTotalMem_v2)(&whole, 0));
	ck_assert(total <= whole / 4 && total + GRANULE > whole / 4);
	ck_assert_uint_eq(ask_nvml_of(0).total, total);
}
