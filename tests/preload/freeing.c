// SPDX-License-Identifier: MIT
/* Allocating and freeing mean what they mean to the driver, also when the pool serves them. */

#include <sys/wait.h>

#include "preload/support/counts.h"
#include "preload/support/kinds.h"

#define SIZE (4 * MIB)

TEST_MODES(only_pool_mode_takes_memory_from_the_pools)
{
	bool pooled = _i == LAYER_POOL;
	CUdeviceptr ptr;
	void *pinned;

	begin(_i);
	ck_assert(is_pool_block(allocate(SIZE)) == pooled);
	CU(cuMemAllocAsync(&ptr, SIZE, NULL));
	ck_assert(is_pool_block(ptr) == pooled);
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	ck_assert(is_pool_block((uintptr_t)pinned) == pooled);
	CU(cuMemAllocHost_v2(&pinned, SIZE));
	ck_assert(is_pool_block((uintptr_t)pinned) == pooled);
	CU(cuMemAllocFromPoolAsync(&ptr, SIZE, create_pool(0), NULL));
	ck_assert(!is_pool_block(ptr));
}

TEST(a_pool_that_the_program_has_chosen_is_used)
{
	CUmemoryPool chosen, found;
	CUdeviceptr ptr;

	begin(LAYER_POOL);
	chosen = create_pool(0);
	CU(cuDeviceSetMemPool(0, chosen));
	CU(cuMemAllocAsync(&ptr, SIZE, NULL));
	CU(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, ptr));
	ck_assert_ptr_eq(found, chosen);
}

/* In a plain region, a block's classic handle would open the region's start. */
TEST(a_pool_without_pages_leaves_allocations_to_the_driver)
{
	setenv("CUMOOR_POOL", "plain", 1);
	begin(LAYER_POOL);
	ck_assert(!is_pool_block(allocate(SIZE)));
	ck_assert_uint_eq(used_on(0), SIZE);
}

TEST(pool_blocks_are_aligned_as_the_drivers_are)
{
	begin(LAYER_POOL);
	start();
	for (int i = 0; i < 4; i++) {
		alloc(256, NULL);
		ck_assert_uint_eq(allocate(1) % 512, 0);
	}
}

TEST(a_warm_allocation_does_not_reach_the_driver)
{
	uint64_t calls;

	begin(LAYER_POOL);
	CU(cuMemFree_v2(allocate(SIZE)));
	calls = stats_on(0).driver_calls;
	for (int i = 0; i < 10; i++)
		CU(cuMemFree_v2(allocate(SIZE)));
	ck_assert_uint_eq(stats_on(0).driver_calls, calls);
	ck_assert_uint_eq(stats_on(0).allocations, 11);
}

TEST(past_the_limit_the_pool_overflows)
{
	CUdeviceptr ptr;

	capture_log();
	setenv("CUMOOR_DEVICE_LIMIT", "8M", 1);
	setenv("CUMOOR_OVERFLOW", "64M", 1);
	begin(LAYER_POOL);
	ptr = allocate(16 * MIB);
	ck_assert_uint_ge(stats_on(0).overflow_bytes, 8 * MIB);
	CU(cuMemsetD8_v2(ptr, 1, 16 * MIB));
	assert_filled(ptr, 1, 16 * MIB);
}

TEST_MODES(a_free_waits_for_a_kernel_on_a_stream_that_does_not_block)
{
	struct stall *held;
	CUdeviceptr ptr;
	CUstream s;

	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = allocate(SIZE);
	held = stall_briefly(s);
	CU(cuMemsetD8Async(ptr, 1, SIZE, s));
	CU(cuMemFree_v2(ptr));
	ck_assert(stall_is_over(held));
	ptr = allocate(SIZE);
	CU(cuMemsetD8_v2(ptr, 2, SIZE));
	CU(cuCtxSynchronize());
	assert_filled(ptr, 2, SIZE);
}

TEST_MODES(a_free_of_pinned_memory_waits_for_its_copies)
{
	CUdeviceptr ptr;
	void *pinned;
	CUstream s;

	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = allocate(SIZE);
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	memset(pinned, 1, SIZE);
	stall_briefly(s);
	CU(cuMemcpyHtoDAsync_v2(ptr, pinned, SIZE, s));
	CU(cuMemFreeHost(pinned));
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	memset(pinned, 2, SIZE);
	CU(cuStreamSynchronize(s));
	assert_filled(ptr, 1, SIZE);
}

TEST_MODES(a_free_waits_for_its_own_card_whichever_is_current)
{
	struct stall *held;
	CUdeviceptr ptr;

	need_standin("it takes two cards");
	begin(_i);
	ptr = allocate(SIZE);
	held = stall_briefly(create_stream(CU_STREAM_NON_BLOCKING));
	enter_primary(1);
	CU(cuMemFree_v2(ptr));
	ck_assert(stall_is_over(held));
}

TEST_MODES(a_free_on_a_stream_does_not_wait_and_no_other_stream_has_the_memory_early)
{
	CUstream first, second;
	struct stall *held;
	CUdeviceptr ptr;

	begin(_i);
	first = create_stream(CU_STREAM_NON_BLOCKING);
	second = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemAllocAsync(&ptr, SIZE, first));
	held = stall(first);
	CU(cuMemsetD8Async(ptr, 1, SIZE, first));
	CU(cuMemFreeAsync(ptr, first));
	CU(cuMemAllocAsync(&ptr, SIZE, second));
	CU(cuMemsetD8Async(ptr, 2, SIZE, second));
	stall_end(held);
	CU(cuCtxSynchronize());
	assert_filled(ptr, 2, SIZE);
}

TEST_MODES(a_free_on_a_stream_that_blocks_comes_after_the_legacy_stream)
{
	CUstream blocking, other;
	CUdeviceptr ptr;

	begin(_i);
	blocking = create_stream(CU_STREAM_DEFAULT);
	other = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemAllocAsync(&ptr, SIZE, blocking));
	stall_briefly(NULL);
	CU(cuMemsetD8Async(ptr, 1, SIZE, NULL));
	CU(cuMemFreeAsync(ptr, blocking));
	CU(cuMemAllocAsync(&ptr, SIZE, other));
	CU(cuMemsetD8Async(ptr, 2, SIZE, other));
	CU(cuCtxSynchronize());
	assert_filled(ptr, 2, SIZE);
}

/* What cuMemAlloc gives is at once for every stream, though the legacy stream has just freed it. */
TEST_MODES(a_plain_allocation_is_not_still_in_use_on_a_stream)
{
	CUdeviceptr ptr;
	CUstream s;

	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemAllocAsync(&ptr, SIZE, NULL));
	stall_briefly(NULL);
	CU(cuMemsetD8Async(ptr, 1, SIZE, NULL));
	CU(cuMemFreeAsync(ptr, NULL));
	ptr = allocate(SIZE);
	CU(cuMemsetD8Async(ptr, 2, SIZE, s));
	CU(cuCtxSynchronize());
	assert_filled(ptr, 2, SIZE);
}

TEST_MODES(either_free_takes_either_allocation)
{
	CUdeviceptr ptr;

	begin(_i);
	CU(cuMemAllocAsync(&ptr, SIZE, NULL));
	CU(cuStreamSynchronize(NULL));
	CU(cuMemFree_v2(ptr));
	CU(cuMemFreeAsync(allocate(SIZE), NULL));
	assert_nothing_held();
}

TEST_MODES(memory_that_the_layer_never_saw_is_freed)
{
	CUdeviceptr plain, async;
	void *pinned;

	begin(_i);
	allocate(SIZE);
	CU(DRIVER(cuMemAlloc_v2)(&plain, SIZE));
	CU(DRIVER(cuMemAllocAsync)(&async, SIZE, NULL));
	CU(DRIVER(cuMemHostAlloc)(&pinned, SIZE, 0));
	CU(cuMemFree_v2(plain));
	CU(cuMemFreeAsync(async, NULL));
	CU(cuMemFreeHost(pinned));
	ck_assert(DRIVER(cuMemFree_v2)(plain));
	ck_assert_uint_eq(used_on(0), SIZE);
	ck_assert_uint_eq(used_on(PINNED), 0);
}

TEST_MODES(a_wrong_free_fails_as_in_the_driver_and_changes_no_count)
{
	CUdeviceptr ptr, freed;
	char *pinned;

	begin(_i);
	ptr = allocate(SIZE);
	CU(cuMemHostAlloc((void **)&pinned, SIZE, 0));
	freed = allocate(SIZE);
	CU(cuMemFree_v2(freed));
	GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree_v2(freed));
	GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree_v2(ptr + KIB));
	GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeHost((void *)ptr));
	FAILS_AS_IN_DRIVER(cuMemFree_v2, (uintptr_t)&freed);
	FAILS_AS_IN_DRIVER(cuMemFreeHost, &freed);
	FAILS_AS_IN_DRIVER(cuMemHostUnregister, &freed);
	CU(cuMemFree_v2(0));
	ck_assert_uint_eq(used_on(0), SIZE);
	ck_assert_uint_eq(used_on(PINNED), SIZE);
}

/* In pool mode the driver would let the pool's own registration be undone. */
TEST_MODES(allocated_pinned_memory_cannot_be_unregistered)
{
	void *pinned, *drivers;

	begin(_i);
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	CU(DRIVER(cuMemHostAlloc)(&drivers, SIZE, 0));
	GIVES(DRIVER(cuMemHostUnregister)(drivers), cuMemHostUnregister(pinned));
	ck_assert_uint_eq(used_on(PINNED), SIZE);
}

TEST_MODES(a_wrong_allocation_fails_as_in_the_driver_and_is_not_counted)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page;
	CUdeviceptr ptr;
	size_t pitch;
	void *pinned;

	capture_log();
	choose_mode(_i);
	FAILS_AS_IN_DRIVER(cuMemAlloc_v2, &ptr, SIZE);
	CU(cuInit(0));
	FAILS_AS_IN_DRIVER(cuMemAlloc_v2, &ptr, SIZE);
	FAILS_AS_IN_DRIVER(cuMemAllocAsync, &ptr, SIZE, NULL);
	FAILS_AS_IN_DRIVER(cuMemHostAlloc, &pinned, SIZE, 0);
	enter_primary(0);
	FAILS_AS_IN_DRIVER(cuMemAlloc_v2, &ptr, 0);
	FAILS_AS_IN_DRIVER(cuMemAlloc_v2, NULL, SIZE);
	FAILS_AS_IN_DRIVER(cuMemAlloc_v2, &ptr, 1024 * GIB);
	FAILS_AS_IN_DRIVER(cuMemAllocPitch_v2, &ptr, &pitch, KIB, KIB, 3);
	FAILS_AS_IN_DRIVER(cuMemHostAlloc, &pinned, SIZE, 0x100);
	FAILS_AS_IN_DRIVER(cuMemCreate, &page, KIB, &prop, 0);
	prop.location.id = 1000;
	FAILS_AS_IN_DRIVER(cuMemCreate, &page, SIZE, &prop, 0);
	assert_nothing_held();
}

TEST_MODES(a_sticky_error_comes_back_from_every_call)
{
	struct standin *standin = need_standin("only the stand-in can be told to fault");
	CUdeviceptr ptr, another;
	void *pinned;

	begin(_i);
	ptr = allocate(SIZE);
	CU(cuMemFree_v2(allocate(SIZE)));
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	standin->fault = CUDA_ERROR_LAUNCH_FAILED;
	GIVES(CUDA_ERROR_LAUNCH_FAILED, cuMemFree_v2(ptr));
	GIVES(CUDA_ERROR_LAUNCH_FAILED, cuMemFreeAsync(ptr, NULL));
	GIVES(CUDA_ERROR_LAUNCH_FAILED, cuMemFreeHost(pinned));
	GIVES(CUDA_ERROR_LAUNCH_FAILED, cuMemAlloc_v2(&another, SIZE));
	GIVES(CUDA_ERROR_LAUNCH_FAILED, cuMemAllocAsync(&another, SIZE, NULL));
	GIVES(CUDA_ERROR_LAUNCH_FAILED, cuMemHostAlloc(&pinned, SIZE, 0));
	ck_assert_uint_eq(used_on(0), SIZE);
}

TEST_MODES(children_share_pinned_memory)
{
	char *pinned;

	begin(_i);
	CU(cuMemHostAlloc((void **)&pinned, SIZE, 0));
	*pinned = 0;
	if (!fork()) {
		*pinned = 1;
		_exit(0);
	}
	ck_assert_int_gt(wait(NULL), 0);
	ck_assert_int_eq(*pinned, 1);
}
