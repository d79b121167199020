// SPDX-License-Identifier: MIT
/* When a context ends, the counts follow what the driver frees, and cumoor starts afresh. */

#include "preload/support/counts.h"
#include "preload/support/kinds.h"

#define SIZE (32 * MIB)

static bool primary_is_active(void)
{
	unsigned int flags;
	int active;

	CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
	return active;
}

static void reset(void)
{
	CU(cuDevicePrimaryCtxReset_v2(0));
	ck_assert(!primary_is_active());
	enter_primary(0);
}

static void assert_no_stale_use(void)
{
	ck_assert(!find_standin() || !find_standin()->stale_uses);
}

/* All that makes cumoor keep streams, events and pinned memory. Some blocks are left live. */
static void work(unsigned char value)
{
	CUstream s = create_stream(CU_STREAM_NON_BLOCKING);
	unsigned char *host = memset(random_bytes(STAGED_SIZE, 1), value, STAGED_SIZE), *pinned;
	CUdeviceptr ptr = allocate(STAGED_SIZE), async;

	CU(cuMemAllocAsync(&async, STAGED_SIZE, s));
	CU(cuMemHostAlloc((void **)&pinned, STAGED_SIZE, 0));
	CU(cuMemcpyHtoDAsync_v2(async, host, STAGED_SIZE, s));
	CU(cuMemcpyAsync(ptr, async, STAGED_SIZE, s));
	CU(cuMemcpyDtoHAsync_v2(pinned, ptr, STAGED_SIZE, s));
	CU(cuMemFreeAsync(async, s));
	CU(cuMemcpyDtoHAsync_v2(memset(host, 0, STAGED_SIZE), ptr, STAGED_SIZE, s));
	CU(cuStreamSynchronize(s));
	assert_filled_here(host, value, STAGED_SIZE);
	assert_filled_here(pinned, value, STAGED_SIZE);
}

TEST_KINDS(a_reset_frees_what_belongs_to_the_context)
{
	const struct kind *kind = KIND_OF(_i);
	uint64_t memory;

	begin(MODE_OF(_i));
	memory = get_memory(kind, SIZE);
	reset();
	if (kind->outlives_context) {
		ck_assert_uint_ge(used_on(kind->pinned ? PINNED : 0), SIZE);
		CU(kind->put(memory));
	}
	assert_nothing_held();
	assert_no_stale_use();
}

TEST_MODES(work_goes_on_after_a_reset)
{
	begin(_i);
	start_staging();
	for (int round = 1; round <= 3; round++) {
		uint64_t before = staged_bytes();

		work(round);
		ck_assert_uint_eq(staged_bytes() - before, 2 * STAGED_SIZE);
		reset();
	}
	assert_nothing_held();
	assert_no_stale_use();
}

TEST_MODES(the_last_release_ends_the_context_and_work_goes_on_in_the_next)
{
	const struct standin *standin = find_standin();

	begin(_i);
	start_staging();
	for (int round = 1; round <= 3; round++) {
		work(round);
		CU(cuDevicePrimaryCtxRelease_v2(0));
		ck_assert(!primary_is_active());
		ck_assert(!standin || (!standin->used_bytes[0] && !standin->pinned_bytes));
		enter_primary(0);
	}
	ck_assert_uint_ge(staged_bytes(), 3 * 2 * STAGED_SIZE);
	assert_nothing_held();
	assert_no_stale_use();
}

TEST_MODES(a_release_that_is_not_the_last_changes_nothing)
{
	CUdeviceptr ptr;

	begin(_i);
	enter_primary(0);
	ptr = allocate(MIB);
	CU(cuMemsetD8_v2(ptr, 1, MIB));
	CU(cuDevicePrimaryCtxRelease_v2(0));
	assert_filled(ptr, 1, MIB);
	ck_assert_uint_eq(used_on(0), MIB);
}

TEST_MODES(cumoors_own_blocks_keep_their_bytes_through_a_reset)
{
	CUdeviceptr ptr;
	cumoor_stream s;

	begin(_i);
	start();
	s = new_stream(true);
	ptr = (uintptr_t)alloc(MIB, s);
	release(alloc(MIB, s), s);
	CU(cuMemsetD8Async(ptr, 1, MIB, s));
	CU(cuStreamSynchronize(s));
	reset();
	start();
	assert_filled(ptr, 1, MIB);
	release((void *)ptr, NULL);
	assert_copies(random_bytes(STAGED_SIZE, 1), STAGED_SIZE);
	assert_nothing_held();
	assert_no_stale_use();
}

TEST_MODES(cumoor_may_be_the_first_to_start_again_after_the_runtimes_reset)
{
	begin(_i);
	start();
	CU(cuDevicePrimaryCtxReset(0));
	start();
	ck_assert(primary_is_active());
	assert_copies(random_bytes(MIB, 1), MIB);
}

TEST_MODES(what_cumoor_had_registered_is_not_taken_for_pinned_after_a_reset)
{
	unsigned char *host = random_bytes(STAGED_SIZE, 1);
	unsigned int type;

	begin(_i);
	start();
	OK(cumoor_register(host, STAGED_SIZE));
	assert_copies(host, STAGED_SIZE);
	reset();
	start();
	assert_copies(host, STAGED_SIZE);
	OK(cumoor_register(host, STAGED_SIZE));
	CU(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)host));
	for (int i = 0; i < 2; i++)
		OK(cumoor_unregister(host, STAGED_SIZE));
	assert_nothing_held();
	assert_no_stale_use();
}

TEST_MODES(a_capture_may_be_the_first_work_after_a_reset)
{
	CUstream s;

	begin(_i);
	start();
	s = new_stream(true);
	OK(cumoor_free_cached(dev, alloc(MIB, s)));
	reset();
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuGraphLaunch(instantiate(s), s));
	work(1);
	assert_no_stale_use();
}

static void *work_and_release(void *unused)
{
	for (int round = 1; round <= 2; round++) {
		enter_primary(0);
		work(round);
		CU(cuDevicePrimaryCtxRelease_v2(0));
	}
	return NULL;
}

/* Libraries retain and release the context around their calls, while other threads copy. */
TEST_MODES(threads_may_release_the_context_while_others_work)
{
	pthread_t threads[3];

	begin(_i);
	start_staging();
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, work_and_release, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
	ck_assert_uint_eq(used_on(0), ARRAY_SIZE(threads) * 2 * STAGED_SIZE);
	assert_no_stale_use();
}

TEST_MODES(a_reset_ends_a_sticky_error)
{
	struct standin *standin = need_standin("only the stand-in can be told to fault");

	begin(_i);
	start_staging();
	work(1);
	standin->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
	reset();
	work(2);
	reset();
	assert_nothing_held();
	assert_no_stale_use();
}

TEST_MODES(a_reset_leaves_the_other_card_as_it_was)
{
	CUdeviceptr ptr;

	need_standin("it takes two cards");
	begin(_i);
	start_staging();
	work(1);
	enter_primary(1);
	work(2);
	ptr = allocate(MIB);
	CU(cuMemsetD8_v2(ptr, 1, MIB));
	reset();
	enter_primary(1);
	work(3);
	assert_filled(ptr, 1, MIB);
	ck_assert_uint_eq(used_on(0), 0);
	ck_assert_uint_eq(used_on(1), 2 * STAGED_SIZE + MIB);
	assert_no_stale_use();
}

TEST_MODES(a_context_of_the_programs_own_is_counted_until_it_is_destroyed)
{
	CUcontext own, other;
	CUdeviceptr ptr;

	choose_mode(_i);
	CU(cuInit(0));
	CU(cuCtxCreate_v2(&other, 0, 0));
	ptr = allocate(MIB);
	CU(cuCtxCreate_v2(&own, 0, 0));
	work(1);
	ck_assert(!primary_is_active());
	ck_assert(!is_pool_block(ptr));
	ck_assert_uint_eq(used_on(0), STAGED_SIZE + MIB);
	ck_assert_uint_eq(used_on(PINNED), STAGED_SIZE);
	CU(cuCtxDestroy_v2(own));
	ck_assert_uint_eq(used_on(0), MIB);
	ck_assert_uint_eq(used_on(PINNED), 0);
	CU(cuMemFree_v2(ptr));
	assert_nothing_held();
	assert_no_stale_use();
}

/* PyCUDA ends its contexts in this way. */
TEST_MODES(the_last_detach_ends_a_context)
{
	CUcontext own;

	begin(_i);
	CU(cuCtxCreate_v2(&own, 0, 0));
	allocate(MIB);
	CU(cuCtxAttach(&own, 0));
	CU(cuCtxDetach(own));
	ck_assert_uint_eq(used_on(0), MIB);
	CU(cuCtxDetach(own));
	assert_nothing_held();
}

TEST_MODES(a_green_context_allocates_in_the_primary_one_and_may_be_the_last_to_hold_it)
{
	CUgreenCtx green;
	CUcontext ctx;

	need_standin("it makes a green context of no processors");
	begin(_i);
	start_staging();
	work(1);
	CU(cuGreenCtxCreate(&green, NULL, 0, 0));
	CU(cuCtxFromGreenCtx(&ctx, green));
	CU(cuCtxSetCurrent(ctx));
	allocate(MIB);
	CU(cuDevicePrimaryCtxRelease_v2(0));
	CU(cuGreenCtxDestroy(green));
	ck_assert(!primary_is_active());
	enter_primary(0);
	assert_nothing_held();
	work(2);
	assert_no_stale_use();
}
