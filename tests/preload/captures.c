// SPDX-License-Identifier: MIT
/* The layer and the pool ruin no capture that the driver would have left whole. */

#include "preload/support/counts.h"
#include "preload/support/kinds.h"
#include "rig/heap.h"

#define SIZE STAGED_SIZE

static CUcontext primary;

/* With a true @relaxed, the thread says that its calls concern no other thread's capture. */
static void *allocate_copy_and_free(void *relaxed)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	unsigned char *bytes = random_bytes(SIZE, 1), *host = random_bytes(SIZE, 2);
	CUdeviceptr ptr, async;
	void *pinned;
	CUstream s;

	CU(cuCtxSetCurrent(primary));
	if (relaxed)
		CU(cuThreadExchangeStreamCaptureMode(&mode));
	s = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = allocate(SIZE);
	CU(cuMemAllocAsync(&async, SIZE, s));
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	CU(cuMemcpyHtoDAsync_v2(ptr, bytes, SIZE, s));
	CU(cuMemcpyDtoHAsync_v2(host, ptr, SIZE, s));
	CU(cuMemFreeAsync(async, s));
	CU(cuStreamSynchronize(s));
	ck_assert(!memcmp(host, bytes, SIZE));
	CU(cuMemFreeHost(pinned));
	CU(cuMemFree_v2(ptr));
	return NULL;
}

TEST_MODES(another_thread_may_allocate_copy_and_free_meanwhile)
{
	static const CUstreamCaptureMode modes[] = { CU_STREAM_CAPTURE_MODE_GLOBAL,
						     CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
						     CU_STREAM_CAPTURE_MODE_RELAXED };
	CUdeviceptr mark;
	CUstream s;

	primary = begin(_i);
	start_staging();
	mark = allocate(KIB);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		CU(cuStreamBeginCapture_v2(s, modes[i]));
		CU(cuMemsetD8Async(mark, i + 1, KIB, s));
		run_in_thread(allocate_copy_and_free,
			      modes[i] == CU_STREAM_CAPTURE_MODE_GLOBAL ? "relaxed" : NULL);
		CU(cuGraphLaunch(instantiate(s), s));
		CU(cuStreamSynchronize(s));
		assert_filled(mark, i + 1, KIB);
	}
	CU(cuMemFree_v2(mark));
	assert_nothing_held();
}

static atomic_bool enough;

static void *keep_capturing(void *unused)
{
	CUgraph graph;
	CUstream s;

	CU(cuCtxSetCurrent(primary));
	s = create_stream(CU_STREAM_NON_BLOCKING);
	while (!enough) {
		CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
		usleep(50);
		CU(cuStreamEndCapture(s, &graph));
		CU(cuGraphDestroy(graph));
		usleep(50);
	}
	return NULL;
}

TEST_MODES(a_capture_may_begin_at_any_point_of_another_threads_calls)
{
	pthread_t thread;
	CUdeviceptr ptr;
	CUstream s;

	primary = begin(_i);
	start_staging();
	s = create_stream(CU_STREAM_NON_BLOCKING);
	OK(pthread_create(&thread, NULL, keep_capturing, NULL));
	for (int i = affordable(1000); i > 0; i--) {
		CU(cuMemFree_v2(allocate(SIZE)));
		CU(cuMemAllocAsync(&ptr, SIZE, s));
		CU(cuMemFree_v2(ptr));
		if (i % 250 == 0)
			allocate_copy_and_free(NULL);
	}
	enough = true;
	OK(pthread_join(thread, NULL));
	assert_nothing_held();
}

/* The wait for the whole context would ruin the capture, but the block must not be reused early. */
TEST_MODES(memory_that_is_freed_during_a_capture_keeps_its_users_safe)
{
	CUstream captured, busy;
	CUdeviceptr ptr;

	begin(_i);
	captured = create_stream(CU_STREAM_NON_BLOCKING);
	busy = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = allocate(SIZE);
	CU(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
	stall_briefly(busy);
	CU(cuMemsetD8Async(ptr, 1, SIZE, busy));
	CU(cuMemFree_v2(ptr));
	instantiate(captured);
	ptr = allocate(SIZE);
	CU(cuMemsetD8_v2(ptr, 2, SIZE));
	CU(cuCtxSynchronize());
	assert_filled(ptr, 2, SIZE);
}

TEST_MODES(a_free_during_a_capture_needs_no_room_on_the_card)
{
	struct standin *card = need_standin("other suites use a real card at the same time");
	CUdeviceptr ptr, rest;
	struct stall *held;
	CUstream captured;

	begin(_i);
	captured = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = allocate(SIZE);
	CU(DRIVER(cuMemAlloc_v2)(&rest, STANDIN_CARD_BYTES - card->used_bytes[0]));
	CU(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
	held = stall_briefly(create_stream(CU_STREAM_NON_BLOCKING));
	CU(cuMemFree_v2(ptr));
	ck_assert(stall_is_over(held));
	instantiate(captured);
	ck_assert_uint_eq(card->pinned_bytes, 0);
}

TEST_MODES(an_allocation_that_the_capture_forbids_fails_as_in_the_driver)
{
	CUdeviceptr ptr;
	CUgraph graph;
	CUstream s;

	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemFree_v2(allocate(SIZE)));
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc_v2(&ptr, SIZE));
	GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(s, &graph));
	ck_assert(is_pool_block(allocate(SIZE)) == (_i == LAYER_POOL));
	ck_assert_uint_eq(used_on(0), SIZE);
}

TEST_MODES(a_captured_copy_reads_its_source_at_each_replay)
{
	unsigned char *host = random_bytes(SIZE, 1);
	CUgraphExec exec;
	CUdeviceptr ptr;
	CUstream s;

	begin(_i);
	start_staging();
	ptr = allocate(SIZE);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemcpyHtoDAsync_v2(ptr, host, SIZE, s));
	exec = instantiate(s);
	for (int value = 1; value <= 2; value++) {
		memset(host, value, SIZE);
		CU(cuGraphLaunch(exec, s));
		CU(cuStreamSynchronize(s));
		assert_filled(ptr, value, SIZE);
	}
}

TEST_MODES(counting_and_queries_under_a_limit_leave_a_capture_whole)
{
	size_t available, total;
	CUdeviceptr ptr;
	CUstream s;

	setenv("CUMOOR_DEVICE_LIMIT", "1G", 1);
	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemAllocFromPoolAsync(&ptr, SIZE, create_pool(0), s));
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemGetInfo_v2(&available, &total));
	CU(cuMemAllocAsync(&ptr, SIZE, s));
	CU(cuMemFreeAsync(ptr, s));
	CU(cuGraphLaunch(instantiate(s), s));
}

/* Free a block that only a fence over the whole device can release. */
static void begin_with_unfenced_free(enum mode mode)
{
	begin(mode);
	start();
	OK(cumoor_free_cached(dev, alloc(SIZE, NULL)));
}

TEST_MODES(a_capture_that_nobody_announced_survives_the_pools_device_fence)
{
	cumoor_stream other;
	CUstream s;

	begin_with_unfenced_free(_i);
	other = new_stream(true);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	for (int i = 0; i < 4; i++) {
		OK(cumoor_free(dev, alloc(SIZE, other), CUMOOR_STREAM_ALL));
		OK(cumoor_poll(dev));
	}
	instantiate(s);
	assert_nothing_held();
}

TEST_MODES(a_capture_ends_with_its_stream_or_its_context)
{
	CUstream s;

	begin_with_unfenced_free(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuStreamDestroy_v2(s));
	assert_nothing_held();

	CU(cuStreamBeginCapture_v2(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuDevicePrimaryCtxReset_v2(0));
	enter_primary(0);
	begin_with_unfenced_free(_i);
	assert_nothing_held();
}

static void *leave_a_capture_going(void *unused)
{
	CU(cuCtxSetCurrent(primary));
	CU(cuStreamBeginCapture_v2(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
	return NULL;
}

TEST_MODES(a_capture_on_a_threads_own_stream_ends_with_that_thread)
{
	uint64_t before;

	primary = begin(_i);
	start_staging();
	run_in_thread(leave_a_capture_going, NULL);
	before = staged_bytes();
	CU(cuMemcpyHtoDAsync_v2(allocate(SIZE), random_bytes(SIZE, 1), SIZE,
				create_stream(CU_STREAM_NON_BLOCKING)));
	ck_assert_uint_eq(staged_bytes(), before + SIZE);
}

TEST_MODES(calls_that_fail_begin_and_end_no_capture)
{
	CUgraph graph;
	CUstream s;

	begin_with_unfenced_free(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	FAILS_AS_IN_DRIVER(cuStreamBeginCapture_v2, NULL, CU_STREAM_CAPTURE_MODE_RELAXED);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_RELAXED));
	FAILS_AS_IN_DRIVER(cuStreamEndCapture, create_stream(CU_STREAM_NON_BLOCKING), &graph);
	cumoor_trim(dev, 0);
	instantiate(s);
	assert_nothing_held();
}
