// SPDX-License-Identifier: MIT
/*
 * The driver's rules that the other suites rely on, with the layer off. Passing both on the
 * stand-in and on a GPU, they show that the stand-in is like the driver where that matters.
 */

#include "preload/support/kinds.h"

static uint64_t pool_bytes(CUmemoryPool pool, CUmemPool_attribute attribute)
{
	cuuint64_t bytes;

	CU(cuMemPoolGetAttribute(pool, attribute, &bytes));
	return bytes;
}

static uint64_t graph_bytes(void)
{
	cuuint64_t bytes;

	CU(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
	return bytes;
}

static bool is_known(uint64_t ptr)
{
	unsigned int type;

	return !cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ptr);
}

static CUdeviceptr mapped_page(void)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page;
	CUdeviceptr ptr;

	CU(cuMemCreate(&page, GRANULE, &prop, 0));
	ptr = map_page(page, GRANULE);
	CU(cuMemRelease(page));
	return ptr;
}

TEST(every_kind_of_memory_comes_and_goes)
{
	begin(LAYER_OFF);
	for (int i = 0; i < KINDS; i++)
		CU(kinds[i].put(get_memory(&kinds[i], GRANULE)));
	trim_driver();
	if (find_standin()) {
		ck_assert_uint_eq(find_standin()->used_bytes[0], STANDIN_CONTEXT_BYTES);
		ck_assert_uint_eq(find_standin()->pinned_bytes, 0);
	}
}

TEST(the_legacy_stream_waits_only_for_streams_that_block)
{
	struct stall *held;
	CUdeviceptr ptr;
	CUstream s;

	begin(LAYER_OFF);
	ptr = allocate(KIB);
	s = create_stream(CU_STREAM_DEFAULT);
	stall_briefly(s);
	CU(cuMemsetD8Async(ptr, 1, KIB, s));
	assert_filled(ptr, 1, KIB);

	s = create_stream(CU_STREAM_NON_BLOCKING);
	held = stall(s);
	CU(cuMemsetD8Async(ptr, 2, KIB, s));
	assert_filled(ptr, 1, KIB);
	stall_end(held);
	CU(cuStreamSynchronize(s));
	assert_filled(ptr, 2, KIB);
}

TEST_LOOP(an_event_on_a_stream_that_blocks_comes_after_the_legacy_stream, 2)
{
	struct stall *held;
	CUdeviceptr ptr;
	CUstream s, other;
	CUevent event;

	begin(LAYER_OFF);
	ptr = allocate(KIB);
	s = create_stream(CU_STREAM_DEFAULT);
	other = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	held = stall_briefly(NULL);
	CU(cuMemsetD8Async(ptr, 1, KIB, NULL));
	CU(cuEventRecord(event, s));
	CU(_i ? cuStreamWaitEvent(other, event, 0) ?: cuStreamSynchronize(other)
	      : cuEventSynchronize(event));
	ck_assert(stall_is_over(held));
}

TEST(a_free_waits_for_every_stream)
{
	struct stall *held;
	CUdeviceptr ptr;

	begin(LAYER_OFF);
	ptr = allocate(64 * MIB);
	held = stall_briefly(create_stream(CU_STREAM_NON_BLOCKING));
	CU(cuMemFree_v2(ptr));
	ck_assert(stall_is_over(held));
}

/* During a capture, that is how the layer waits. */
TEST_LOOP(a_free_of_one_byte_waits_too_on_the_card_or_pinned, 2)
{
	struct stall *held;
	CUdeviceptr ptr;
	void *pinned;

	begin(LAYER_OFF);
	ptr = allocate(1);
	CU(cuMemHostAlloc(&pinned, 1, 0));
	held = stall_briefly(create_stream(CU_STREAM_NON_BLOCKING));
	CU(_i ? cuMemFreeHost(pinned) : cuMemFree_v2(ptr));
	ck_assert(stall_is_over(held));
}

TEST(an_event_of_the_context_covers_every_stream_and_ruins_captures)
{
	CUcontext ctx = begin(LAYER_OFF);
	CUstream s = create_stream(CU_STREAM_NON_BLOCKING);
	__typeof__(&cuCtxRecordEvent) record = unhooked("cuCtxRecordEvent");
	struct stall *held;
	CUevent event;
	CUgraph graph;

	if (!record)
		skip("this driver is older than CUDA 12.5");
	CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	held = stall(s);
	CU(record(ctx, event));
	GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(event));
	stall_end(held);
	CU(cuEventSynchronize(event));
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_RELAXED));
	GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, record(ctx, event));
	GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(s, &graph));
}

static void *allocate_beside(void *ctx)
{
	CUdeviceptr ptr;

	CU(cuCtxSetCurrent(ctx));
	cuMemAlloc_v2(&ptr, MIB);
	return NULL;
}

TEST(the_mode_of_a_capture_says_whose_allocation_ruins_it)
{
	static const struct {
		CUstreamCaptureMode mode;
		bool by_own_thread, ruined;
	} cases[] = {
		{ CU_STREAM_CAPTURE_MODE_GLOBAL, true, true },
		{ CU_STREAM_CAPTURE_MODE_GLOBAL, false, true },
		{ CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, true, true },
		{ CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, false, false },
		{ CU_STREAM_CAPTURE_MODE_RELAXED, true, false },
		{ CU_STREAM_CAPTURE_MODE_RELAXED, false, false },
	};
	CUcontext ctx = begin(LAYER_OFF);
	CUstream s = create_stream(CU_STREAM_NON_BLOCKING);
	CUgraph graph;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CU(cuStreamBeginCapture_v2(s, cases[i].mode));
		if (cases[i].by_own_thread)
			allocate_beside(ctx);
		else
			run_in_thread(allocate_beside, ctx);
		GIVES(cases[i].ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS,
		      cuStreamEndCapture(s, &graph));
	}
}

TEST(a_pool_keeps_freed_memory_until_somebody_waits)
{
	CUmemoryPool pool;
	CUdeviceptr ptr;

	begin(LAYER_OFF);
	pool = create_pool(0);
	CU(cuMemAllocFromPoolAsync(&ptr, MIB, pool, NULL));
	ck_assert_uint_eq(pool_bytes(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), MIB);
	CU(cuMemFreeAsync(ptr, NULL));
	ck_assert_uint_gt(pool_bytes(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), MIB);
	CU(cuStreamSynchronize(NULL));
	ck_assert_uint_eq(pool_bytes(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
}

static void *wait_for_context(void *ctx)
{
	CU(cuCtxSetCurrent(ctx));
	CU(cuCtxSynchronize());
	return NULL;
}

TEST(another_threads_wait_for_the_context_lets_a_pool_be_trimmed)
{
	CUcontext ctx = begin(LAYER_OFF);
	CUmemoryPool pool = create_pool(0);
	cuuint64_t all = UINT64_MAX;
	CUdeviceptr ptr;

	CU(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
	CU(cuMemAllocFromPoolAsync(&ptr, MIB, pool, NULL));
	CU(cuMemFreeAsync(ptr, NULL));
	run_in_thread(wait_for_context, ctx);
	CU(cuMemPoolTrimTo(pool, 0));
	ck_assert_uint_eq(pool_bytes(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
}

TEST(a_graph_takes_memory_as_it_is_uploaded_and_keeps_it_until_a_trim)
{
	CUgraphExec exec;
	CUdeviceptr ptr;
	CUstream s;

	begin(LAYER_OFF);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemAllocAsync(&ptr, 64 * MIB, s));
	CU(cuMemFreeAsync(ptr, s));
	exec = instantiate(s);
	ck_assert_uint_eq(graph_bytes(), 0);
	CU(cuGraphUpload(exec, s));
	ck_assert_uint_ge(graph_bytes(), 64 * MIB);
	CU(cuGraphLaunch(exec, s));
	CU(cuStreamSynchronize(s));
	CU(cuGraphExecDestroy(exec));
	ck_assert_uint_ge(graph_bytes(), 64 * MIB);
	CU(cuDeviceGraphMemTrim(0));
	ck_assert_uint_eq(graph_bytes(), 0);
}

TEST(a_mapped_page_has_no_context_and_no_classic_handle)
{
	CUipcMemHandle handle;
	CUcontext owner;
	CUdeviceptr ptr;

	begin(LAYER_OFF);
	ptr = mapped_page();
	CU(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, ptr));
	ck_assert_ptr_null(owner);
	GIVES(CUDA_ERROR_INVALID_VALUE, cuIpcGetMemHandle(&handle, ptr));
}

TEST(a_reset_frees_only_what_belongs_to_the_context)
{
	static char registered[64 * KIB] __attribute__((aligned(64 * KIB)));
	CUdeviceptr plain, page, pooled, ptr;
	CUcontext ctx = begin(LAYER_OFF);

	plain = allocate(MIB);
	page = mapped_page();
	CU(cuMemAllocAsync(&pooled, MIB, NULL));
	CU(cuMemHostRegister_v2(registered, sizeof(registered), CU_MEMHOSTREGISTER_PORTABLE));
	CU(cuDevicePrimaryCtxReset_v2(0));
	GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuMemAlloc_v2(&ptr, MIB));
	ck_assert_ptr_eq(enter_primary(0), ctx);
	ck_assert(!is_known(plain));
	ck_assert(!is_known((uintptr_t)registered));
	ck_assert(is_known(page));
	ck_assert(is_known(pooled));
}

TEST(the_stand_in_tells_of_stale_handles_and_of_work_on_memory_that_has_gone)
{
	struct standin *standin = need_standin("the real driver may crash");
	struct stall *held;
	CUdeviceptr ptr;
	CUstream s;

	begin(LAYER_OFF);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = mapped_page();
	held = stall(s);
	CU(cuMemsetD8Async(ptr, 1, KIB, s));
	CU(cuMemUnmap(ptr, GRANULE));
	stall_end(held);
	GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(s));
	GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemAlloc_v2(&ptr, MIB));
	CU(cuDevicePrimaryCtxReset_v2(0));
	enter_primary(0);
	GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuStreamQuery(s));
	ck_assert_uint_eq(standin->stale_uses, 1);
	CU(cuStreamQuery(NULL));
}
