// SPDX-License-Identifier: MIT
/* Every way to get memory is counted once, for as long as the driver holds that memory. */

#include "preload/support/counts.h"
#include "preload/support/kinds.h"
#include "rig/heap.h"

#define SIZE (32 * MIB)
#define THREADS 4
#define SLOTS 12

TEST_KINDS(memory_is_counted_once_until_it_is_freed)
{
	const struct kind *kind = KIND_OF(_i);
	int where = kind->pinned ? PINNED : 0, elsewhere = kind->pinned ? 0 : PINNED;
	uint64_t memory;

	begin(MODE_OF(_i));
	memory = get_memory(kind, SIZE);
	ck_assert_msg(kind->rounded ? used_on(where) >= SIZE : used_on(where) == SIZE,
		      "%s is counted as %zu bytes", kind->call, (size_t)used_on(where));
	ck_assert_uint_ge(reserved_on(where), used_on(where));
	ck_assert_uint_le(reserved_on(where), 2 * SIZE);
	ck_assert_uint_eq(used_on(elsewhere), 0);
	CU(kind->put(memory));
	assert_nothing_held();
}

TEST_MODES(the_pools_own_calls_are_not_counted_again)
{
	void *pinned;

	configure("CUMOOR_POOL", _i ? "paged" : "plain");
	begin(_i);
	start();
	alloc(SIZE, NULL);
	OK(cumoor_pinned_alloc(-1, SIZE, &pinned));
	ck_assert_uint_eq(stats().outside_reserved_bytes, 0);
	ck_assert_uint_eq(pinned_stats().outside_reserved_bytes, 0);
	allocate(SIZE);
	ck_assert_uint_eq(used_on(0), 2 * SIZE);
}

TEST_MODES(a_page_needs_no_context)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page;
	unsigned int flags;
	CUcontext current;
	int active;

	choose_mode(_i);
	CU(cuInit(0));
	CU(cuMemCreate(&page, SIZE, &prop, 0));
	CU(cuCtxGetCurrent(&current));
	CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
	ck_assert(!current && !active);
	ck_assert_uint_eq(used_on(0), SIZE);
}

TEST_MODES(a_page_counts_until_it_is_released_and_unmapped)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page;
	CUdeviceptr first, second;

	begin(_i);
	CU(cuMemCreate(&page, SIZE, &prop, 0));
	first = map_page(page, SIZE);
	second = map_page(page, SIZE);
	CU(cuMemRelease(page));
	CU(cuMemUnmap(first, SIZE));
	ck_assert_uint_eq(used_on(0), SIZE);
	CU(cuMemRetainAllocationHandle(&page, (void *)(second + MIB)));
	CU(cuMemUnmap(second, SIZE));
	ck_assert_uint_eq(used_on(0), SIZE);
	CU(cuMemRelease(page));
	assert_nothing_held();
}

TEST(one_call_may_unmap_many_pages)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page;
	CUdeviceptr ptr;

	begin(LAYER_ON);
	CU(cuMemAddressReserve(&ptr, 4 * GRANULE, 0, 0, 0));
	for (int i = 0; i < 4; i++) {
		CU(cuMemCreate(&page, GRANULE, &prop, 0));
		CU(cuMemMap(ptr + i * GRANULE, GRANULE, 0, page, 0));
		CU(cuMemRelease(page));
	}
	CU(cuMemUnmap(ptr + GRANULE, 3 * GRANULE));
	ck_assert_uint_eq(used_on(0), GRANULE);
}

TEST(an_imported_page_is_its_exporters_to_count)
{
	CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle page, imported;
	CUdeviceptr ptr;
	int fd;

	begin(LAYER_ON);
	prop.requestedHandleTypes = type;
	CU(cuMemCreate(&page, SIZE, &prop, 0));
	CU(cuMemExportToShareableHandle(&fd, page, type, 0));
	CU(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd, type));
	ptr = map_page(imported, SIZE);
	ck_assert_uint_eq(used_on(0), SIZE);
	CU(cuMemUnmap(ptr, SIZE));
	CU(cuMemRelease(imported));
	ck_assert_uint_eq(used_on(0), SIZE);
}

TEST_MODES(memory_is_counted_on_the_card_where_it_lies)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 1);
	CUmemGenericAllocationHandle page;
	CUdeviceptr plain, async;
	CUstream s;

	need_standin("it takes two cards");
	begin(_i);
	enter_primary(1);
	plain = allocate(SIZE);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	enter_primary(0);
	CU(cuMemCreate(&page, SIZE, &prop, 0));
	CU(cuMemAllocFromPoolAsync(&async, SIZE, create_pool(1), NULL));
	CU(cuMemAllocAsync(&async, SIZE, s));
	ck_assert_uint_eq(used_on(0), 0);
	ck_assert_uint_eq(used_on(1), 4 * SIZE);
	CU(cuMemFree_v2(plain));
	CU(cuMemFreeAsync(async, s));
	ck_assert_uint_eq(used_on(1), 2 * SIZE);
}

TEST_MODES(what_a_drivers_pool_keeps_is_reserved_until_it_lets_go)
{
	cuuint64_t all = UINT64_MAX;
	CUmemoryPool pool;
	CUdeviceptr ptr;

	begin(_i);
	pool = create_pool(0);
	CU(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
	CU(cuMemAllocFromPoolAsync(&ptr, SIZE, pool, NULL));
	CU(cuMemFreeAsync(ptr, NULL));
	CU(cuStreamSynchronize(NULL));
	ck_assert_uint_eq(used_on(0), 0);
	ck_assert_uint_ge(reserved_on(0), SIZE);
	CU(cuMemPoolTrimTo(pool, 0));
	ck_assert_uint_eq(reserved_on(0), 0);
}

TEST_MODES(a_destroyed_pool_counts_until_its_last_block_is_freed)
{
	CUmemoryPool pool;
	CUdeviceptr ptr;

	begin(_i);
	pool = create_pool(0);
	CU(cuMemAllocFromPoolAsync(&ptr, SIZE, pool, NULL));
	CU(cuMemPoolDestroy(pool));
	ck_assert_uint_eq(used_on(0), SIZE);
	ck_assert_uint_ge(reserved_on(0), SIZE);
	CU(cuMemFreeAsync(ptr, NULL));
	assert_nothing_held();
	ck_assert(!find_standin() || !find_standin()->stale_uses);
}

TEST_MODES(replays_of_a_graph_do_not_add_up)
{
	CUgraphExec exec;
	CUdeviceptr ptr;
	uint64_t once;
	CUstream s;

	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemAllocAsync(&ptr, SIZE, s));
	CU(cuMemFreeAsync(ptr, s));
	exec = instantiate(s);
	ck_assert_uint_eq(reserved_on(0), 0);
	CU(cuGraphLaunch(exec, s));
	once = reserved_on(0);
	ck_assert_uint_ge(once, SIZE);
	for (int i = 0; i < 50; i++)
		CU(cuGraphLaunch(exec, s));
	ck_assert_uint_eq(reserved_on(0), once);
	CU(cuGraphExecDestroy(exec));
	assert_nothing_held();
}

TEST(every_level_of_a_mipmapped_array_counts)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = { 2048, 2048, 0, CU_AD_FORMAT_FLOAT, 1, 0 };
	CUmipmappedArray array;

	begin(LAYER_ON);
	CU(cuMipmappedArrayCreate(&array, &shape, 3));
	ck_assert_uint_eq(used_on(0), (16 + 4 + 1) * MIB);
}

TEST_MODES(managed_memory_is_shown_apart_and_never_limited)
{
	CUdeviceptr ptr;

	need_standin("managed memory is tested on the stand-in alone");
	setenv("CUMOOR_DEVICE_LIMIT", "16M", 1);
	setenv("CUMOOR_PINNED_LIMIT", "16M", 1);
	begin(_i);
	CU(cuMemAllocManaged(&ptr, SIZE, CU_MEM_ATTACH_GLOBAL));
	*(char *)ptr = 1;
	ck_assert_uint_eq(stats_on(0).managed_bytes, SIZE);
	assert_nothing_held();
	CU(cuMemFree_v2(ptr));
	ck_assert_uint_eq(stats_on(0).managed_bytes, 0);
}

struct mixer {
	CUcontext ctx;
	uint64_t seed;
	bool alone; /* so that the counts are its own at every step */
};

static void *mix(void *data)
{
	struct {
		const struct kind *kind;
		uint64_t memory, size;
	} slots[SLOTS] = { 0 };
	struct mixer *mixer = data;
	uint64_t expected[2] = { 0 }; /* of the device, and pinned */

	CU(cuCtxSetCurrent(mixer->ctx));
	for (int step = affordable(mixer->alone ? 600 : 300); step > -SLOTS; step--) {
		__auto_type slot =
			&slots[step > 0 ? random_next(&mixer->seed) % SLOTS : (size_t)-step];
		const struct kind *kind = &kinds[random_next(&mixer->seed) % KINDS];

		if (slot->kind) {
			CU(slot->kind->put(slot->memory));
			expected[slot->kind->pinned] -= slot->size;
			slot->kind = NULL;
		} else if (step > 0 && !kind->rounded) {
			slot->kind = kind;
			slot->size = (1 + random_next(&mixer->seed) % 3) * GRANULE;
			slot->memory = get_memory(kind, slot->size);
			expected[kind->pinned] += slot->size;
		} else if (step > 0 && mixer->alone) {
			CU(kind->put(get_memory(kind, GRANULE)));
		}
		if (mixer->alone && (used_on(0) != expected[0] || used_on(PINNED) != expected[1]))
			ck_abort_msg("the counts have drifted with %d steps to go", step);
	}
	return NULL;
}

TEST_MODES(a_random_mix_does_not_drift)
{
	struct mixer mixer = { .seed = configure_seed(1), .alone = true };

	mixer.ctx = begin(_i);
	mix(&mixer);
	assert_nothing_held();
}

/* An address that one thread frees may be another's before the first call has returned. */
TEST_MODES(a_random_mix_on_several_threads_comes_back_to_nothing)
{
	uint64_t seed = configure_seed(2);
	CUcontext ctx = begin(_i);
	struct mixer mixers[THREADS];
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++) {
		mixers[i] = (struct mixer){ .ctx = ctx, .seed = seed + i };
		OK(pthread_create(&threads[i], NULL, mix, &mixers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	assert_nothing_held();
}

TEST_MODES(the_first_version_of_registering_is_counted_too)
{
	void *host = random_bytes(MIB, 1);

	begin(_i);
	CU(cuMemHostRegister(host, MIB, 0));
	ck_assert_uint_eq(used_on(PINNED), MIB);
	CU(cuMemHostUnregister(host));
	assert_nothing_held();
}

TEST_MODES(reading_what_the_drivers_pools_hold_ruins_no_capture)
{
	size_t available, total;
	CUdeviceptr ptr;
	CUstream s;

	begin(_i);
	s = create_stream(CU_STREAM_NON_BLOCKING);
	CU(cuMemAllocFromPoolAsync(&ptr, MIB, create_pool(0), s));
	CU(cuMemFreeAsync(ptr, s));
	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemAllocAsync(&ptr, MIB, s));
	CU(cuMemGetInfo_v2(&available, &total));
	instantiate(s);
}
