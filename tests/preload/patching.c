// SPDX-License-Identifier: MIT
/*
 * UCX rewrites the first instructions of the functions that dlsym() gives it. It takes any address
 * that it has not seen allocated there for the host's, and trusts a handle until it sees a free.
 */

#include <sys/mman.h>

#include "preload/support/counts.h"

#define SIZE (2 * MIB)

/* The one kind of instruction that this patcher can move: mov $imm32, %eax. */
#define MOV_OPCODE 0xb8
#define MOV_BYTES 5
#define MOVED_BYTES (3 * MOV_BYTES)

static void overwrite(unsigned char *function, const unsigned char *code, size_t size)
{
#ifndef __x86_64__
	skip("the patch is x86-64 code");
#endif
	if (mprotect(function - (uintptr_t)function % (4 * KIB), 8 * KIB,
		     PROT_READ | PROT_WRITE | PROT_EXEC))
		skip("this machine does not let code be changed");
	memcpy(function, code, size);
}

TEST(a_function_of_the_driver_that_is_patched_is_still_called)
{
	static const unsigned char refuse[] = {
		MOV_OPCODE, 0xe7, 0x03, 0, 0, 0xc3
	}; /* return 999 */
	CUdeviceptr ptr;

	begin(LAYER_ON);
	allocate(SIZE);
	overwrite(unhooked("cuMemAlloc_v2"), refuse, sizeof(refuse));
	GIVES(CUDA_ERROR_UNKNOWN, cuMemAlloc_v2(&ptr, SIZE));
	ck_assert_uint_eq(used_on(0), SIZE);
}

/* Returns where @spy is to go on. */
static void *divert(const char *name, void *spy)
{
	unsigned char *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
	unsigned char jump[] = { 0x48, MOV_OPCODE, [10] = 0xff, 0xe0 }; /* through %rax */
	unsigned char moved[MOVED_BYTES];

	memcpy(moved, function, sizeof(moved));
	memcpy(&jump[2], &spy, sizeof(spy));
	overwrite(function, jump, sizeof(jump));
	for (size_t at = 0; at < sizeof(moved); at += MOV_BYTES)
		ck_assert_msg(moved[at] == MOV_OPCODE, "%s cannot be patched", name);
	return function + sizeof(moved);
}

static __typeof__(&cuMemAlloc_v2) go_on_allocating;
static __typeof__(&cuMemUnmap) go_on_unmapping;
static __typeof__(&cuMemMap) go_on_mapping;
static size_t allocated, unmapped, mapped;

static CUresult spy_on_alloc(CUdeviceptr *ptr, size_t size)
{
	allocated += size;
	return go_on_allocating(ptr, size);
}

static CUresult spy_on_unmap(CUdeviceptr ptr, size_t size)
{
	unmapped += size;
	return go_on_unmapping(ptr, size);
}

static CUresult spy_on_map(CUdeviceptr ptr, size_t size, size_t offset,
			   CUmemGenericAllocationHandle page, unsigned long long flags)
{
	CUresult result = go_on_mapping(ptr, size, offset, page, flags);

	mapped += result ? 0 : size;
	return result;
}

TEST_LOOP(a_patch_sees_each_call_of_the_program_once, LAYER_OFF + 1)
{
	__typeof__(&cuMemAlloc_v2) as_cudart;
	CUdeviceptr ptr;

	begin(_i);
	CU(cuGetProcAddress_v2("cuMemAlloc", (void **)&as_cudart, 3020, 0, NULL));
	go_on_allocating = divert("cuMemAlloc_v2", spy_on_alloc);
	allocate(SIZE);
	CU(as_cudart(&ptr, SIZE));
	ck_assert_uint_eq(allocated, 2 * SIZE);
	ck_assert_uint_eq(used_on(0), _i == LAYER_OFF ? 0 : 2 * SIZE);
}

static CUresult refuse_launch(void)
{
	return CUDA_ERROR_UNKNOWN;
}

/* UCX patches cuModuleGetGlobal(), which is one of those. */
TEST(a_call_that_only_passes_the_gate_can_be_patched)
{
	begin(LAYER_ON);
	divert("cuLaunchKernel", refuse_launch);
	GIVES(CUDA_ERROR_UNKNOWN, cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

TEST_MODES(a_patch_sees_the_pools_pages)
{
	begin(_i);
	start();
	go_on_unmapping = divert("cuMemUnmap", spy_on_unmap);
	release(alloc(SIZE, NULL), NULL);
	assert_nothing_held();
	ck_assert_uint_ge(unmapped, SIZE);
}

TEST_MODES(a_patch_sees_a_plain_pools_regions_and_they_count_once)
{
	setenv("CUMOOR_POOL", "plain", 1);
	begin(_i);
	start();
	go_on_allocating = divert("cuMemAlloc_v2", spy_on_alloc);
	alloc(SIZE, NULL);
	ck_assert_uint_ge(allocated, SIZE);
	ck_assert_uint_eq(used_on(0), SIZE);
}

/* Or UCX would send a later, longer block at that address with the handle of this one. */
TEST_MODES(a_patch_sees_the_end_of_a_block_that_had_a_handle)
{
	CUipcMemHandle handle;
	void *block;

	begin(_i);
	start();
	go_on_mapping = divert("cuMemMap", spy_on_map);
	go_on_unmapping = divert("cuMemUnmap", spy_on_unmap);
	release(alloc(SIZE, NULL), NULL);
	ck_assert_uint_eq(unmapped, 0);
	block = alloc(SIZE, NULL);
	CU(cuMemsetD8_v2((uintptr_t)block, 1, SIZE));
	CU(cuIpcGetMemHandle(&handle, (uintptr_t)block));
	mapped = 0;
	release(block, NULL);
	ck_assert_uint_eq(unmapped, SIZE);
	ck_assert_uint_eq(mapped, SIZE);
	ck_assert_ptr_eq(alloc(SIZE, NULL), block);
	assert_filled((uintptr_t)block, 1, SIZE);
}
