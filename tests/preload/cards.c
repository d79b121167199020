// SPDX-License-Identifier: MIT
/* A second card reaches the pool's memory as it would the driver's. */

#include "preload/support/counts.h"

#define SIZE (64 * KIB)

static CUcontext first;

static void begin_with_two_cards(enum mode mode)
{
	need_standin("it takes two cards");
	first = begin(mode);
}

static CUdeviceptr allocate_ones(void)
{
	CUdeviceptr ptr = allocate(SIZE);

	CU(cuMemsetD8_v2(ptr, 1, SIZE));
	CU(cuCtxSynchronize());
	return ptr;
}

/* The pool does not serve this, so the layer need never have used that card. */
static CUdeviceptr enter_second_and_allocate(void)
{
	CUdeviceptr ptr;
	size_t pitch;

	enter_primary(1);
	CU(cuMemAllocPitch_v2(&ptr, &pitch, SIZE, 1, 4));
	return ptr;
}

TEST_MODES(a_copy_arrives_on_a_card_that_has_no_pool)
{
	CUdeviceptr here, there;

	begin_with_two_cards(_i);
	here = allocate_ones();
	there = enter_second_and_allocate();
	CU(cuMemcpyDtoD_v2(there, here, SIZE));
	assert_filled(there, 1, SIZE);
}

TEST(a_free_of_pinned_memory_waits_for_a_card_that_has_no_pool)
{
	struct stall *held;
	CUdeviceptr there;
	void *pinned;

	begin_with_two_cards(LAYER_POOL);
	CU(cuMemHostAlloc(&pinned, SIZE, CU_MEMHOSTALLOC_PORTABLE));
	there = enter_second_and_allocate();
	held = stall_briefly(NULL);
	CU(cuMemcpyHtoDAsync_v2(there, pinned, SIZE, NULL));
	CU(cuMemFreeHost(pinned));
	ck_assert(stall_is_over(held));
}

static void let_second_reach(CUmemoryPool pool)
{
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, 1 },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

	CU(cuMemPoolSetAccess(pool, &access, 1));
}

TEST_MODES(peer_access_can_be_enabled_once_after_access_to_the_default_pool)
{
	CUmemoryPool pool;

	begin_with_two_cards(_i);
	CU(cuDeviceGetDefaultMemPool(&pool, 0));
	let_second_reach(pool);
	enter_primary(1);
	CU(cuCtxEnablePeerAccess(first, 0));
	GIVES(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(first, 0));
}

/* Opening a classic handle enables it too, and programs overlook the error that they then get. */
TEST_MODES(peer_access_that_was_enabled_unseen_covers_the_pool)
{
	CUdeviceptr here, there;

	begin_with_two_cards(_i);
	here = allocate_ones();
	there = enter_second_and_allocate();
	CU(DRIVER(cuCtxEnablePeerAccess)(first, 0));
	cuCtxEnablePeerAccess(first, 0);
	CU(DRIVER(cuMemcpyDtoD_v2)(there, here, SIZE));
	assert_filled(there, 1, SIZE);
}

TEST_MODES(access_to_a_pool_may_be_given_during_a_capture)
{
	CUmemoryPool pool;
	CUstream s;

	begin_with_two_cards(_i);
	CU(cuDeviceGetDefaultMemPool(&pool, 0));
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	let_second_reach(pool);
	instantiate(s);
}
