// SPDX-License-Identifier: MIT
/*
 * Each test repeats its work while the driver fails its first call, then its second, and so on. A
 * call of the program's may then give that error, but must work when it is made again.
 */

#include "preload/support/counts.h"
#include "preload/support/kinds.h"
#include "preload/support/processes.h"
#include "rig/heap.h"

#define SIZE (2 * GRANULE)
#define LONGEST_STEP 6 /* between the calls that fail, under a sanitizer */
#define PATIENCE_NS 20000000000ULL

enum way {
	ALONE,
	WITH_ALL_LATER, /* for lack of memory, after which the layer tries again */
	WAYS
};

#define TEST_FAULTS(name) TEST_LOOP(name, (MODES * WAYS))

static struct standin *card;
static CUcontext primary;
static int turn;

static void begin_sweep(enum mode mode, enum way way)
{
	card = need_standin("only the stand-in can be told to fail");
	card->failure = way == ALONE ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_ERROR_OUT_OF_MEMORY;
	card->failure_lasts = way == WITH_ALL_LATER;
	setenv("CUMOOR_DEVICE_LIMIT", "256M", 1);
	capture_errors();
	primary = begin(mode);
}

static void stop_failing(void)
{
	ck_assert_msg(card->failures, "a call has failed by itself in turn %d", turn);
	card->calls_to_failure = 0;
}

#define IN_THE_END(call)                                                                          \
	do {                                                                                      \
		CUresult first = (call);                                                          \
                                                                                                  \
		if (!first)                                                                       \
			break;                                                                    \
		stop_failing();                                                                   \
		ck_assert_msg((int)first == card->failure, "%s gave %d in turn %d", #call, first, \
			      turn);                                                              \
		CU(call);                                                                         \
	} while (0)

static void assert_thread_is_as_it_was(void)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
	CUcontext context;

	CU(cuThreadExchangeStreamCaptureMode(&mode));
	ck_assert_int_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
	CU(cuCtxPopCurrent_v2(&context));
	ck_assert_ptr_eq(context, primary);
	GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxPopCurrent_v2(&context));
	CU(cuCtxSetCurrent(primary));
}

/* Until @work has made all of its calls before the one that was to fail. */
static void sweep(void (*work)(void), void (*afterwards)(void))
{
	int step = LONGEST_STEP / affordable(LONGEST_STEP);

	for (turn = 1; turn == 1 || card->failures; turn += step) {
		card->failures = 0;
		card->calls_to_failure = turn;
		work();
		card->calls_to_failure = 0;
		assert_thread_is_as_it_was();
		afterwards();
		ck_assert_uint_eq(card->stale_uses, 0);
	}
	ck_assert_int_gt(turn, 1 + step);
}

/* So the next turn meets the layer's first use of the context too. */
static void assert_empty_and_reset(void)
{
	assert_nothing_held();
	ck_assert_uint_eq(card->used_bytes[0], STANDIN_CONTEXT_BYTES);
	ck_assert_uint_eq(card->pinned_bytes, 0);
	CU(cuDevicePrimaryCtxReset_v2(0));
	enter_primary(0);
}

static void use_every_kind(void)
{
	for (const struct kind *kind = kinds; kind < kinds + KINDS; kind++) {
		uint64_t memory;

		if (kind->rounded) /* a graph's, which takes several calls */
			continue;
		IN_THE_END(kind->get(SIZE, &memory));
		IN_THE_END(kind->put(memory));
	}
}

TEST_FAULTS(allocating_and_freeing)
{
	begin_sweep(_i % MODES, _i / MODES);
	sweep(use_every_kind, assert_empty_and_reset);
}

static void capture_and_launch(void)
{
	CUdeviceptr freed, ptr;
	CUgraphExec graph;
	CUstream s;

	IN_THE_END(cuStreamCreate(&s, CU_STREAM_NON_BLOCKING));
	IN_THE_END(cuMemAlloc_v2(&freed, SIZE));
	IN_THE_END(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_RELAXED));
	IN_THE_END(cuMemFree_v2(freed));
	IN_THE_END(cuMemAllocAsync(&ptr, SIZE, s));
	IN_THE_END(cuMemFreeAsync(ptr, s));
	graph = instantiate(s);
	IN_THE_END(cuGraphLaunch(graph, s));
}

TEST_FAULTS(capturing_and_launching)
{
	begin_sweep(_i % MODES, _i / MODES);
	sweep(capture_and_launch, assert_empty_and_reset);
}

static unsigned char *out, *back;

static void copy_both_ways(void)
{
	CUdeviceptr ptr;

	memset(out, turn, STAGED_SIZE);
	IN_THE_END(cuMemAlloc_v2(&ptr, STAGED_SIZE));
	IN_THE_END(cuMemcpyHtoD_v2(ptr, out, STAGED_SIZE));
	IN_THE_END(cuMemcpyDtoHAsync_v2(back, ptr, STAGED_SIZE, NULL));
	assert_filled_here(back, turn, STAGED_SIZE);
	IN_THE_END(cuMemFree_v2(ptr));
}

TEST(staging)
{
	out = random_bytes(STAGED_SIZE, 1);
	back = random_bytes(STAGED_SIZE, 2);
	begin_sweep(LAYER_ON, ALONE);
	start_staging();
	sweep(copy_both_ways, assert_empty_and_reset);
}

static CUdeviceptr block;

static void fill_block(void)
{
	block = allocate(SIZE);
	CU(cuMemsetD8_v2(block, 7, SIZE));
	CU(cuCtxSynchronize());
}

static void assert_block_is_whole(void)
{
	assert_filled(block, 7, SIZE);
	ck_assert_uint_eq(used_on(0), SIZE);
	ck_assert_uint_eq(reserved_on(0), SIZE);
	ck_assert_uint_eq(card->used_bytes[0], STANDIN_CONTEXT_BYTES + SIZE);
}

static void suspend_and_resume(void)
{
	int self = getpid();

	if (cumoor_processes_suspend(&self, 1, PATIENCE_NS, NULL)) {
		stop_failing();
		assert_block_is_whole();
		OK(cumoor_processes_suspend(&self, 1, PATIENCE_NS, NULL));
	}
	ck_assert_uint_eq(card->used_bytes[0], STANDIN_CONTEXT_BYTES);
	if (cumoor_processes_resume(&self, 1, 0, NULL)) {
		stop_failing();
		OK(cumoor_processes_resume(&self, 1, 0, NULL));
	}
}

TEST_LOOP(suspending_and_resuming, WAYS)
{
	begin_sweep(LAYER_POOL, _i);
	fill_block();
	sweep(suspend_and_resume, assert_block_is_whole);
}

static CUipcMemHandle handle;
static struct peer peer;

static CUresult open_and_close(CUdeviceptr *ptr)
{
	return cuIpcOpenMemHandle_v2(ptr, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
		       ?: cuIpcCloseMemHandle(*ptr);
}

static void export_block(int link)
{
	begin(LAYER_POOL);
	fill_block();
	CU(cuIpcGetMemHandle(&handle, block));
	tell(link, &handle, sizeof(handle));
	await_turn(link);
}

static void open_here(void)
{
	IN_THE_END(open_and_close(&block));
}

static void assert_no_descriptor_is_left(void)
{
	static int descriptors;

	descriptors = descriptors ?: count_descriptors();
	ck_assert_int_eq(count_descriptors(), descriptors);
}

TEST_LOOP(opening_a_handle, WAYS)
{
	need_standin("only the stand-in can be told to fail");
	peer = peer_start(export_block);
	begin_sweep(LAYER_ON, _i);
	hear(peer.link, &handle, sizeof(handle));
	sweep(open_here, assert_no_descriptor_is_left);
	pass_turn(peer.link);
	peer_finish(peer);
}

static void open_when_told(int link)
{
	begin(LAYER_ON);
	for (;;) {
		CUresult result;

		hear(link, &handle, sizeof(handle));
		result = open_and_close(&block);
		tell(link, &result, sizeof(result));
	}
}

static CUresult have_peer_open(void)
{
	CUresult result;

	tell(peer.link, &handle, sizeof(handle));
	hear(peer.link, &result, sizeof(result));
	return result;
}

static void open_there(void)
{
	if (have_peer_open()) {
		stop_failing();
		CU(have_peer_open());
	}
}

TEST(serving_a_handle)
{
	need_standin("only the stand-in can be told to fail");
	peer = peer_start(open_when_told);
	begin_sweep(LAYER_POOL, ALONE);
	fill_block();
	CU(cuIpcGetMemHandle(&handle, block));
	sweep(open_there, assert_block_is_whole);
	peer_kill(peer);
	CU(cuMemFree_v2(block));
	assert_empty_and_reset();
}
