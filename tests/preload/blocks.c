// SPDX-License-Identifier: MIT
/* A block of the pool looks like an allocation of the driver's, in this process and through IPC. */

#include <sys/resource.h>

#include "preload/support/counts.h"
#include "preload/support/processes.h"

#define SIZE (5 * MIB + 512) /* over several pages, and sharing the outer ones */

static enum mode mode;

/* From cumoor's own call, or in pool mode from the driver's. */
static CUdeviceptr get_block(size_t size)
{
	CUdeviceptr ptr = mode == LAYER_POOL ? allocate(size) : (uintptr_t)alloc(size, NULL);

	ck_assert(is_pool_block(ptr));
	return ptr;
}

static void put_block(CUdeviceptr ptr)
{
	if (mode == LAYER_POOL)
		CU(cuMemFree_v2(ptr));
	else
		release((void *)ptr, NULL);
}

/* Returns a block that has neighbours on both sides. */
static CUdeviceptr begin_with_block(enum mode chosen)
{
	CUdeviceptr ptr;

	setenv("CUMOOR_DEVICE_LIMIT", "128M", 1); /* which makes the pages 2 MiB */
	mode = chosen;
	begin(mode);
	start();
	get_block(SIZE);
	ptr = get_block(SIZE);
	get_block(SIZE);
	return ptr;
}

/* The singular call and the plural must agree. */
static uint64_t attribute_of(CUdeviceptr ptr, CUpointer_attribute attribute)
{
	uint64_t singular = 0, plural = 0;
	void *result = &plural;

	CU(cuPointerGetAttribute(&singular, attribute, ptr));
	CU(cuPointerGetAttributes(1, &attribute, &result, ptr));
	ck_assert_uint_eq(singular, plural);
	return singular;
}

static void assert_range(CUdeviceptr ptr, size_t size)
{
	for (size_t offset = 0; offset < size; offset += size - 1) {
		CUdeviceptr base;
		size_t found;

		CU(cuMemGetAddressRange_v2(&base, &found, ptr + offset));
		ck_assert_uint_eq(base, ptr);
		ck_assert_uint_eq(found, size);
		ck_assert_uint_eq(attribute_of(ptr + offset, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR),
				  ptr);
		ck_assert_uint_eq(attribute_of(ptr + offset, CU_POINTER_ATTRIBUTE_RANGE_SIZE),
				  size);
	}
}

TEST_MODES(the_range_of_an_address_is_its_block)
{
	CUdeviceptr ptr = begin_with_block(_i);

	assert_range(ptr, SIZE);
	assert_range(get_block(KIB), KIB);
	CU(cuMemGetAddressRange_v2(NULL, NULL, ptr));
}

TEST(the_range_of_a_pinned_address_is_its_block)
{
	void *pinned;

	begin(LAYER_POOL);
	for (int i = 0; i < 2; i++)
		CU(cuMemHostAlloc(&pinned, 64 * KIB, 0));
	assert_range((uintptr_t)pinned, 64 * KIB);
}

TEST_MODES(a_block_has_the_attributes_of_a_plain_allocation)
{
	static const CUpointer_attribute same[] = {
		CU_POINTER_ATTRIBUTE_CONTEXT,
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
		CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
		CU_POINTER_ATTRIBUTE_MAPPED,
		CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
		CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
	};
	CUdeviceptr ptr = begin_with_block(_i), plain;
	CUmemGenericAllocationHandle page;
	unsigned int on = 1;

	CU(DRIVER(cuMemAlloc_v2)(&plain, SIZE));
	for (size_t i = 0; i < ARRAY_SIZE(same); i++)
		ck_assert_msg(attribute_of(ptr + MIB, same[i]) == attribute_of(plain, same[i]),
			      "attribute %d differs", same[i]);
	GIVES(cuMemRetainAllocationHandle(&page, (void *)plain),
	      cuMemRetainAllocationHandle(&page, (void *)ptr));
	CU(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, ptr + MIB));
	ck_assert_uint_eq(attribute_of(ptr, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1);
}

enum exposure {
	UNEXPOSED,
	BY_HANDLE,
	BY_BUFFER_ID,
	BY_SYNC_MEMOPS,
	EXPOSURES
};

/* The last block fits only if the first one's pages move, or are given back for new ones. */
TEST_LOOP(pages_that_others_may_have_seen_do_not_move, (MODES * EXPOSURES))
{
	enum exposure exposure = _i / MODES;
	CUipcMemHandle handle;
	unsigned int on = 1;
	CUdeviceptr ptr;

	setenv("CUMOOR_DEVICE_LIMIT", "12M", 1);
	mode = _i % MODES;
	begin(mode);
	start();
	ptr = get_block(4 * MIB);
	get_block(2 * MIB);
	if (exposure == BY_HANDLE)
		CU(cuIpcGetMemHandle(&handle, ptr));
	else if (exposure == BY_BUFFER_ID)
		attribute_of(ptr, CU_POINTER_ATTRIBUTE_BUFFER_ID);
	else if (exposure == BY_SYNC_MEMOPS)
		CU(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, ptr));
	put_block(ptr);
	get_block(10 * MIB);
	ck_assert_uint_eq(stats_on(0).pages_moved, exposure == UNEXPOSED ? 2 : 0);
}

/* A network card is given whole pages of the host's, and the block may be anywhere in one. */
TEST_MODES(a_small_block_that_a_network_card_may_reach_stays)
{
	size_t page = sysconf(_SC_PAGESIZE);
	CUdeviceptr before, ptr;
	int fd;

	need_standin("a real card may not offer such handles");
	mode = _i;
	begin(mode);
	start();
	before = get_block(512);
	ptr = get_block(512);
	put_block(before);
	cuMemGetHandleForAddressRange(&fd, ptr / page * page, page,
				      CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	FAILS(-EBUSY, "network card", cumoor_suspend(dev, NULL, 0));
}

static uint64_t id_of(CUdeviceptr ptr)
{
	return attribute_of(ptr, CU_POINTER_ATTRIBUTE_BUFFER_ID);
}

/* Give the block's pages back, and have new ones at its address. */
static void replace_pages(CUdeviceptr ptr)
{
	put_block(ptr);
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(get_block(SIZE), ptr);
}

/* UCX keeps what it has learnt of an address for as long as the id stays the same. */
TEST_MODES(a_buffer_id_stands_for_one_block_on_its_pages)
{
	CUdeviceptr ptr = begin_with_block(_i);
	uint64_t id = id_of(ptr);

	ck_assert_uint_eq(id_of(ptr + SIZE - 1), id);
	ck_assert_uint_ne(id_of(get_block(KIB)), id_of(get_block(KIB)));
	replace_pages(ptr);
	ck_assert_uint_ne(id_of(ptr), id);
}

static CUipcMemHandle fill_and_send(int link, CUdeviceptr ptr, unsigned char value)
{
	CUipcMemHandle handle;

	CU(cuMemsetD8_v2(ptr, value, SIZE));
	CU(cuCtxSynchronize());
	CU(cuIpcGetMemHandle(&handle, ptr));
	tell(link, &handle, sizeof(handle));
	return handle;
}

static CUipcMemHandle receive(int link)
{
	CUipcMemHandle handle;

	hear(link, &handle, sizeof(handle));
	return handle;
}

static CUresult try_to_open(CUipcMemHandle handle, CUdeviceptr *ptr)
{
	return cuIpcOpenMemHandle_v2(ptr, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static CUdeviceptr open_handle(CUipcMemHandle handle)
{
	CUdeviceptr ptr;

	CU(try_to_open(handle, &ptr));
	return ptr;
}

static void read_and_answer(int link)
{
	CUipcMemHandle handle = receive(link);
	CUdeviceptr ptr;

	begin(LAYER_ON);
	ptr = open_handle(handle);
	assert_filled(ptr, 1, SIZE);
	assert_range(ptr, SIZE);
	ck_assert_uint_eq(open_handle(handle), ptr);
	CU(cuIpcCloseMemHandle(ptr));
	CU(cuMemsetD8_v2(ptr, 2, SIZE)); /* it was opened twice */
	CU(cuCtxSynchronize());
	CU(cuIpcCloseMemHandle(ptr));
	ck_assert(cuIpcCloseMemHandle(ptr));
	assert_nothing_held();
}

TEST_MODES(a_block_is_shared_through_a_classic_handle)
{
	struct peer peer = peer_start(read_and_answer);
	CUdeviceptr ptr = begin_with_block(_i);

	CU(cuMemsetD8_v2(ptr - KIB, 3, KIB + SIZE + KIB));
	fill_and_send(peer.link, ptr, 1);
	peer_finish(peer);
	assert_filled(ptr - KIB, 3, KIB);
	assert_filled(ptr, 2, SIZE);
	assert_filled(ptr + SIZE, 3, KIB);
}

#define ARENA (80 * MIB)

static void read_arena(int link)
{
	CUipcMemHandle handle = receive(link);
	CUdeviceptr ptr;

	begin(LAYER_ON);
	ptr = open_handle(handle);
	assert_filled(ptr, 1, SIZE);
	assert_filled(ptr + ARENA - KIB, 2, KIB);
}

/* As when a program takes most of the card in one piece, and MPI sends a part of that. */
TEST(a_block_may_have_more_pages_than_its_process_has_descriptors)
{
	struct peer peer = peer_start(read_arena);
	struct rlimit limit;
	CUdeviceptr ptr;

	begin_with_block(LAYER_POOL);
	ptr = get_block(ARENA);
	CU(cuMemsetD8_v2(ptr + ARENA - KIB, 2, KIB));
	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count_descriptors() + 16;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	fill_and_send(peer.link, ptr, 1);
	peer_finish(peer);
}

static void copy_on_other_card(int link)
{
	CUipcMemHandle handle = receive(link);
	CUdeviceptr ptr;

	begin(LAYER_POOL);
	allocate(KIB);
	enter_primary(1);
	ptr = allocate(SIZE);
	CU(cuMemcpyDtoD_v2(ptr, open_handle(handle), SIZE));
	assert_filled(ptr, 1, SIZE);
}

TEST(a_block_is_copied_by_the_card_that_opened_its_handle)
{
	struct peer peer;

	need_standin("it takes two cards");
	peer = peer_start(copy_on_other_card);
	fill_and_send(peer.link, begin_with_block(LAYER_POOL), 1);
	peer_finish(peer);
}

TEST(the_drivers_own_handles_are_passed_on)
{
	struct peer peer = peer_start(read_and_answer);
	CUdeviceptr ptr;

	begin(LAYER_ON);
	ptr = allocate(SIZE);
	fill_and_send(peer.link, ptr, 1);
	peer_finish(peer);
	assert_filled(ptr, 2, SIZE);
}

/* MPI compares handles to find a mapping that it has kept. */
TEST_MODES(a_handle_is_the_same_each_time_and_is_not_for_its_own_process)
{
	CUdeviceptr ptr = begin_with_block(_i), plain;
	CUipcMemHandle handle, again, drivers;

	CU(cuIpcGetMemHandle(&handle, ptr));
	CU(cuIpcGetMemHandle(&again, ptr + MIB));
	ck_assert_mem_eq(&handle, &again, sizeof(handle));
	CU(DRIVER(cuMemAlloc_v2)(&plain, SIZE));
	CU(cuIpcGetMemHandle(&drivers, plain));
	GIVES(try_to_open(drivers, &plain), try_to_open(handle, &ptr));
}

static void follow_the_address(int link)
{
	CUipcMemHandle stale = receive(link), fresh;
	CUdeviceptr kept, ptr;

	begin(LAYER_ON);
	kept = open_handle(stale);
	pass_turn(link);
	fresh = receive(link);
	ck_assert_mem_ne(&stale, &fresh, sizeof(fresh));
	assert_filled(open_handle(fresh), 2, SIZE);
	CU(cuIpcCloseMemHandle(kept));
	ck_assert(try_to_open(stale, &ptr));
}

TEST_MODES(an_address_that_comes_back_with_other_pages_has_another_handle)
{
	struct peer peer = peer_start(follow_the_address);
	CUdeviceptr ptr = begin_with_block(_i);

	fill_and_send(peer.link, ptr, 1);
	await_turn(peer.link);
	replace_pages(ptr);
	fill_and_send(peer.link, ptr, 2);
	peer_finish(peer);
}

static void export_two_blocks(int link)
{
	fill_and_send(link, begin_with_block(LAYER_POOL), 1);
	fill_and_send(link, get_block(SIZE), 2);
	await_turn(link);
}

TEST(when_the_exporter_is_killed_a_mapping_stays_and_a_handle_fails)
{
	struct peer peer = peer_start(export_two_blocks);
	CUipcMemHandle first = receive(peer.link), second = receive(peer.link);
	CUdeviceptr ptr, refused;

	begin(LAYER_ON);
	ptr = open_handle(first);
	peer_kill(peer);
	assert_filled(ptr, 1, SIZE);
	ck_assert(try_to_open(second, &refused));
	CU(cuIpcCloseMemHandle(ptr));
}

TEST(closing_a_handle_waits_for_the_work_on_it)
{
	struct peer peer = peer_start(export_two_blocks);
	CUipcMemHandle handle = receive(peer.link);
	CUdeviceptr ptr;
	CUstream s;

	receive(peer.link);
	begin(LAYER_ON);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	ptr = open_handle(handle);
	stall_briefly(s);
	CU(cuMemsetD8Async(ptr, 3, SIZE, s));
	CU(cuIpcCloseMemHandle(ptr));
	CU(cuStreamSynchronize(s));
	assert_filled(open_handle(handle), 3, SIZE);
	pass_turn(peer.link);
	peer_finish(peer);
}

TEST(a_handle_can_be_opened_again_after_a_reset)
{
	struct peer peer = peer_start(export_two_blocks);
	CUipcMemHandle handle = receive(peer.link);
	CUdeviceptr ptr;

	receive(peer.link);
	begin(LAYER_ON);
	open_handle(handle);
	CU(cuDevicePrimaryCtxReset_v2(0));
	enter_primary(0);
	ptr = open_handle(handle);
	assert_filled(ptr, 1, SIZE);
	CU(cuIpcCloseMemHandle(ptr));
	ck_assert(cuIpcCloseMemHandle(ptr));
	pass_turn(peer.link);
	peer_finish(peer);
}
