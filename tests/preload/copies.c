// SPDX-License-Identifier: MIT
/* Large pageable copies are staged, with the driver's bytes, order and errors. */

#include <sched.h>

#include "preload/support/counts.h"
#include "preload/support/kinds.h"

#define SIZE (STAGED_SIZE + 4099)

/* Each form of the call, for one direction or the other. */
enum form {
	NAMED,
	UNIFIED,
	NAMED_PER_THREAD,
	UNIFIED_PER_THREAD,
	NAMED_ASYNC,
	UNIFIED_ASYNC,
	NAMED_ASYNC_PER_THREAD,
	UNIFIED_ASYNC_PER_THREAD,
	FORMS
};

static CUresult copy_unified(enum form form, CUdeviceptr dst, CUdeviceptr src, CUstream s)
{
	if (form == UNIFIED)
		return cuMemcpy(dst, src, SIZE);
	if (form == UNIFIED_PER_THREAD)
		return cuMemcpy_ptds(dst, src, SIZE);
	return form == UNIFIED_ASYNC ? cuMemcpyAsync(dst, src, SIZE, s)
				     : cuMemcpyAsync_ptsz(dst, src, SIZE, NULL);
}

static CUresult copy_in(enum form form, CUdeviceptr dst, const void *src, CUstream s)
{
	switch (form) {
	case NAMED:
		return cuMemcpyHtoD_v2(dst, src, SIZE);
	case NAMED_PER_THREAD:
		return cuMemcpyHtoD_v2_ptds(dst, src, SIZE);
	case NAMED_ASYNC:
		return cuMemcpyHtoDAsync_v2(dst, src, SIZE, s);
	case NAMED_ASYNC_PER_THREAD:
		return cuMemcpyHtoDAsync_v2_ptsz(dst, src, SIZE, NULL);
	default:
		return copy_unified(form, dst, (uintptr_t)src, s);
	}
}

static CUresult copy_out(enum form form, void *dst, CUdeviceptr src, CUstream s)
{
	switch (form) {
	case NAMED:
		return cuMemcpyDtoH_v2(dst, src, SIZE);
	case NAMED_PER_THREAD:
		return cuMemcpyDtoH_v2_ptds(dst, src, SIZE);
	case NAMED_ASYNC:
		return cuMemcpyDtoHAsync_v2(dst, src, SIZE, s);
	case NAMED_ASYNC_PER_THREAD:
		return cuMemcpyDtoHAsync_v2_ptsz(dst, src, SIZE, NULL);
	default:
		return copy_unified(form, (uintptr_t)dst, src, s);
	}
}

static CUstream stream_of(enum form form)
{
	if (form == NAMED || form == UNIFIED)
		return CU_STREAM_LEGACY;
	if (form == NAMED_ASYNC || form == UNIFIED_ASYNC)
		return create_stream(CU_STREAM_NON_BLOCKING);
	return CU_STREAM_PER_THREAD;
}

/* Returns how much that has staged. */
static uint64_t begin_staging(enum mode mode)
{
	begin(mode);
	start_staging();
	return staged_bytes();
}

TEST_MODES(every_form_keeps_its_place_on_its_stream)
{
	unsigned char *bytes = random_bytes(SIZE + FORMS, 1), *host = random_bytes(SIZE + 2, 2);
	uint64_t before = begin_staging(_i);
	CUdeviceptr ptr = allocate(SIZE + 2);

	for (enum form form = 0; form < FORMS; form++) {
		CUstream s = stream_of(form);

		stall_briefly(s);
		CU(cuMemsetD8Async(ptr, form, SIZE + 2, s));
		CU(copy_in(form, ptr + 1, memcpy(host, bytes + form, SIZE), s));
		memset(host, 0xff, SIZE + 2); /* it is the caller's again */
		CU(DRIVER(cuMemcpyDtoHAsync_v2)(host, ptr, SIZE + 2, s));
		CU(cuStreamSynchronize(s));
		ck_assert(host[0] == form && host[SIZE + 1] == form);
		ck_assert(!memcmp(host + 1, bytes + form, SIZE));

		stall_briefly(s);
		CU(cuMemsetD8Async(ptr, 100, SIZE + 2, s));
		CU(copy_out(form, host + 1, ptr + 1, s));
		assert_filled_here(host + 1, 100, SIZE);
		ck_assert(host[0] == form && host[SIZE + 1] == form);
		ck_assert_uint_eq(staged_bytes() - before, 2 * SIZE * (form + 1));
	}
}

TEST_MODES(the_legacy_stream_takes_turns_with_streams_that_block)
{
	unsigned char *bytes = random_bytes(SIZE, 1), *host = random_bytes(SIZE, 2);
	CUdeviceptr ptr;
	CUstream s;

	begin_staging(_i);
	ptr = allocate(SIZE);
	s = create_stream(CU_STREAM_DEFAULT);
	stall_briefly(s);
	CU(cuMemsetD8Async(ptr, 1, SIZE, s));
	CU(cuMemcpyDtoH_v2(host, ptr, SIZE));
	assert_filled_here(host, 1, SIZE);

	stall_briefly(NULL);
	CU(cuMemsetD8Async(ptr, 2, SIZE, NULL));
	CU(cuMemcpyDtoHAsync_v2(host, ptr, SIZE, s));
	assert_filled_here(host, 2, SIZE);

	CU(cuMemcpyHtoD_v2(ptr, bytes, SIZE));
	CU(cuMemsetD8Async(ptr, 3, SIZE, s));
	assert_filled(ptr, 3, SIZE);
}

TEST_MODES(a_copy_waits_for_no_stream_that_the_driver_would_not)
{
	void *host = random_bytes(SIZE, 1);
	struct stall *held;
	CUdeviceptr ptr;

	begin_staging(_i);
	ptr = allocate(SIZE);
	held = stall(create_stream(CU_STREAM_NON_BLOCKING));
	CU(cuMemcpyHtoD_v2(ptr, host, SIZE));
	CU(cuMemcpyDtoH_v2(host, ptr, SIZE));
	stall_end(held);
	held = stall(create_stream(CU_STREAM_DEFAULT));
	CU(cuMemcpyHtoD_v2_ptds(ptr, host, SIZE));
	CU(cuMemcpyDtoHAsync_v2_ptsz(host, ptr, SIZE, NULL));
	stall_end(held);
}

TEST_MODES(a_few_large_copies_are_not_worth_staging)
{
	begin(_i);
	CU(cuMemcpyHtoD_v2(allocate(SIZE), random_bytes(SIZE, 1), SIZE));
	ck_assert_uint_eq(staged_bytes(), 0);
}

TEST_MODES(only_large_copies_between_pageable_memory_and_a_device_are_staged)
{
	unsigned char *bytes = random_bytes(SIZE, 1), *host = random_bytes(SIZE, 2);
	uint64_t before = begin_staging(_i);
	CUdeviceptr ptr = allocate(SIZE), other = allocate(SIZE);
	struct stall *held;
	void *pinned;

	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	CU(cuMemcpy((uintptr_t)pinned, (uintptr_t)bytes, SIZE));
	held = stall(NULL);
	CU(cuMemcpyHtoDAsync_v2(ptr, pinned, SIZE, NULL));
	CU(cuMemcpyAsync(other, ptr, SIZE, NULL));
	stall_end(held);
	CU(cuMemcpyDtoH_v2(host, other, STAGED_SIZE - 1));
	ck_assert(!memcmp(host, bytes, STAGED_SIZE - 1));
	CU(cuMemcpy((uintptr_t)host, (uintptr_t)bytes, SIZE));
	ck_assert(!memcmp(host, bytes, SIZE));
	ck_assert_uint_eq(staged_bytes(), before);
}

TEST_MODES(a_copy_in_a_context_of_the_programs_own_goes_to_the_driver)
{
	uint64_t before = begin_staging(_i);
	unsigned char *host = memset(random_bytes(SIZE, 1), 1, SIZE);
	CUdeviceptr ptr;
	CUcontext own;

	CU(cuCtxCreate_v2(&own, 0, 0));
	ptr = allocate(SIZE);
	stall_briefly(NULL);
	CU(cuMemsetD8Async(ptr, 2, SIZE, NULL));
	CU(cuMemcpyDtoH_v2(host, ptr, SIZE));
	assert_filled_here(host, 2, SIZE);
	ck_assert_uint_eq(staged_bytes(), before);
}

TEST_MODES(a_copy_of_managed_memory_goes_to_the_driver)
{
	const unsigned char *bytes = random_bytes(SIZE, 1);
	CUdeviceptr ptr;
	uint64_t before;

	need_standin("managed memory is tested on the stand-in alone");
	before = begin_staging(_i);
	CU(cuMemAllocManaged(&ptr, SIZE, CU_MEM_ATTACH_GLOBAL));
	CU(cuMemcpyHtoD_v2(ptr, bytes, SIZE));
	ck_assert(!memcmp((void *)ptr, bytes, SIZE));
	ck_assert_uint_eq(staged_bytes(), before);
}

TEST(with_one_processor_copies_go_to_the_driver)
{
	void *host = random_bytes(SIZE, 1);
	CUdeviceptr ptr;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	OK(sched_setaffinity(0, sizeof(one), &one));
	begin(LAYER_ON);
	ptr = allocate(SIZE);
	for (int i = 0; i < 10; i++)
		CU(cuMemcpyHtoD_v2(ptr, host, SIZE));
	ck_assert_uint_eq(staged_bytes(), 0);
}

TEST_MODES(a_copy_arrives_where_the_pinned_limit_leaves_no_room_to_stage)
{
	unsigned char *host = memset(random_bytes(SIZE, 1), 1, SIZE);
	CUdeviceptr ptr;
	void *pinned;

	capture_log();
	setenv("CUMOOR_PINNED_LIMIT", "4M", 1);
	begin(_i);
	CU(cuMemHostAlloc(&pinned, 4 * MIB, 0));
	start_staging();
	ptr = allocate(SIZE);
	CU(cuMemcpyHtoD_v2(ptr, host, SIZE));
	assert_filled(ptr, 1, SIZE);
}

TEST_MODES(a_copy_to_another_card_arrives)
{
	unsigned char *host = memset(random_bytes(SIZE, 1), 1, SIZE);
	CUdeviceptr ptr;
	CUstream s;

	need_standin("it takes two cards");
	begin_staging(_i);
	enter_primary(1);
	ptr = allocate(SIZE);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	enter_primary(0);
	CU(cuMemcpyHtoD_v2(ptr, host, SIZE));
	assert_filled(ptr, 1, SIZE);
	stall_briefly(s);
	CU(cuMemsetD8Async(ptr, 2, SIZE, s));
	CU(cuMemcpyDtoHAsync_v2(host, ptr, SIZE, s));
	assert_filled_here(host, 2, SIZE);
}

/* The driver copies what cuMemAlloc gave between any two cards, and captures that between peers. */
TEST_MODES(a_copy_between_cards_arrives)
{
	CUdeviceptr here, there;
	CUcontext other;
	CUstream s;

	need_standin("it takes two cards");
	begin(_i);
	other = enter_primary(1);
	there = allocate(KIB);
	enter_primary(0);
	here = allocate(KIB);
	CU(cuMemsetD8_v2(here, 1, KIB));
	CU(cuMemcpyDtoD_v2(there, here, KIB));
	assert_filled(there, 1, KIB);

	CU(cuCtxEnablePeerAccess(other, 0));
	s = create_stream(CU_STREAM_DEFAULT);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemsetD8Async(here, 2, KIB, s));
	CU(cuMemcpyAsync(there, here, KIB, s));
	CU(cuGraphLaunch(instantiate(s), s));
	assert_filled(there, 2, KIB);
}

TEST_MODES(a_wrong_copy_fails_as_in_the_driver_and_writes_nothing)
{
	unsigned char *host = random_bytes(2 * SIZE, 1), *other = random_bytes(SIZE, 2);
	CUdeviceptr ptr;

	begin_staging(_i);
	CU(DRIVER(cuMemAlloc_v2)(&ptr, SIZE));
	CU(cuMemsetD8_v2(ptr, 1, SIZE));
	FAILS_AS_IN_DRIVER(cuMemcpyHtoD_v2, ptr, host, 2 * SIZE);
	FAILS_AS_IN_DRIVER(cuMemcpyDtoH_v2, host, ptr, 2 * SIZE);
	FAILS_AS_IN_DRIVER(cuMemcpyHtoD_v2, ptr, NULL, SIZE);
	FAILS_AS_IN_DRIVER(cuMemcpyHtoD_v2, (uintptr_t)other, host, SIZE);
	assert_filled(ptr, 1, SIZE);
	ck_assert(!memcmp(host, random_bytes(2 * SIZE, 1), 2 * SIZE));
	CU(cuCtxSetCurrent(NULL));
	FAILS_AS_IN_DRIVER(cuMemcpyHtoD_v2, ptr, host, SIZE);
}

TEST_MODES(memory_that_is_registered_in_part_fares_as_in_the_driver)
{
	unsigned char *host = random_bytes(SIZE, 1);
	CUdeviceptr ptr;

	begin_staging(_i);
	ptr = allocate(SIZE);
	CU(cuMemHostRegister_v2(host, MIB, 0));
	GIVES(DRIVER(cuMemcpyHtoD_v2)(ptr, host, SIZE), cuMemcpyHtoD_v2(ptr, host, SIZE));
}

static void fault(void *standin)
{
	((struct standin *)standin)->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
}

TEST_MODES(a_copy_reports_the_fault_of_the_kernel_before_it)
{
	struct standin *standin = need_standin("only the stand-in can be told to fault");
	void *host = random_bytes(SIZE, 1);
	CUdeviceptr ptr;

	begin_staging(_i);
	ptr = allocate(SIZE);
	stall_briefly(NULL);
	CU(cuLaunchHostFunc(NULL, fault, standin));
	GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemcpyDtoH_v2(host, ptr, SIZE));
	GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemcpyHtoD_v2(ptr, host, SIZE));
}
