// SPDX-License-Identifier: MIT
#include "rig/heap.h"
#include "rig/kernel.h"
#include "rig/spy.h"

/* Turn 0 is paged, and turn 1 plain. */
#define BOTH_MODES 2

static void start_in_mode(int plain, const char *limit)
{
	configure("CUMOOR_POOL", plain ? "plain" : "paged");
	start_with_limit(limit);
}

TEST_LOOP(blocks_are_aligned_and_apart, BOTH_MODES)
{
	static const size_t sizes[] = { 1,	   255,	    256, 257,	  4097,
					MIB - 256, MIB - 1, MIB, MIB + 1, 33 * MIB };
	void *blocks[ARRAY_SIZE(sizes)];

	start_in_mode(_i, "1G");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		blocks[i] = alloc(sizes[i], NULL);
		ck_assert_uint_eq((uintptr_t)blocks[i] % 256, 0);
		paint(blocks[i], sizes[i], i, NULL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		inspect(blocks[i], sizes[i], i, NULL);
		release(blocks[i], NULL);
	}
	assert_intact(NULL);
	ck_assert_uint_eq(stats().used_bytes, 0);
}

TEST(nothing_is_null)
{
	void *ptr = &ptr;

	start();
	OK(cumoor_alloc(dev, 0, NULL, &ptr));
	ck_assert_ptr_null(ptr);
	OK(cumoor_free(dev, NULL, NULL));
	OK(cumoor_use(dev, NULL, NULL));
	ck_assert_uint_eq(stats().reserved_bytes, 0);
}

TEST_LOOP(bad_frees_are_refused, 2)
{
	char *block, *neighbour;
	cumoor_stream s;
	void *pinned;

	start();
	s = new_stream(_i);
	block = alloc(2 * MIB, s);
	neighbour = alloc(512, s);
	OK(cumoor_pinned_alloc(0, 256, &pinned));
	FAILS(-EINVAL, "inside the block", cumoor_free(dev, block + 256, s));
	FAILS(-EINVAL, "inside the block", cumoor_free(dev, neighbour + 1, s));
	FAILS(-EINVAL, "not cumoor's", cumoor_free(dev, &s, s));
	FAILS(-EINVAL, "not cumoor's", cumoor_free(dev, (void *)UINTPTR_MAX, s));
	FAILS(-EINVAL, "cumoor_pinned_free", cumoor_free(dev, pinned, s));
	FAILS(-EINVAL, "device 0", cumoor_pinned_free(block));
	FAILS(-EINVAL, "NULL", cumoor_free(NULL, block, s));
	FAILS(-EINVAL, "NULL", cumoor_alloc(dev, 1, s, NULL));
	release(block, s);
	FAILS(-EINVAL, "freed already", cumoor_free(dev, block, s));
	FAILS(-EINVAL, "no live block", cumoor_use(dev, block, s));
	ck_assert_uint_eq(stats().used_bytes, 512);
}

TEST(the_smallest_hole_that_fits_is_taken)
{
	static const size_t sizes[] = { 9 * MIB, 3 * MIB, 5 * MIB, 4 * MIB };
	void *holes[ARRAY_SIZE(sizes)];

	start();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		holes[i] = alloc(sizes[i], NULL);
		alloc(MIB, NULL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		release(holes[i], NULL);
	ck_assert_ptr_eq(alloc(3 * MIB + 1, NULL), holes[3]);
	ck_assert_ptr_eq(alloc(3 * MIB, NULL), holes[1]);
}

TEST(neighbours_coalesce)
{
	void *blocks[3];

	start();
	for (int i = 0; i < 3; i++)
		blocks[i] = alloc(4 * MIB, NULL);
	alloc(MIB, NULL);
	release(blocks[0], NULL);
	release(blocks[2], NULL);
	release(blocks[1], NULL);
	ck_assert_ptr_eq(alloc(12 * MIB, NULL), blocks[0]);
}

static void random_pass(uint64_t seed)
{
	void *blocks[64] = { 0 };

	for (int i = 0; i < 4000; i++) {
		void **slot = &blocks[random_next(&seed) % ARRAY_SIZE(blocks)];

		release(*slot, NULL);
		*slot = alloc(1 + random_next(&seed) % (KIB << random_next(&seed) % 17), NULL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		release(blocks[i], NULL);
}

TEST(a_repeated_pass_makes_no_memory_call)
{
	spy_install();
	start();
	for (uint64_t seed = 1; seed < 6; seed++) {
		unsigned int calls;

		OK(cumoor_trim(dev, 0));
		random_pass(seed);
		calls = spy.page_map.calls + spy.available.calls;
		random_pass(seed);
		ck_assert_uint_eq(spy.page_map.calls + spy.available.calls, calls);
	}
}

TEST_LOOP(out_of_memory_gives_the_numbers_and_the_pool_goes_on, BOTH_MODES)
{
	void *weights, *ptr;

	start_in_mode(_i, "64M");
	OK(cumoor_tag_set("weights"));
	weights = alloc(40 * MIB, NULL);
	OK(cumoor_tag_set("kv-cache"));
	alloc(8 * MIB, NULL);
	FAILS(-ENOMEM,
	      "out of memory on device 0: asked for 32.0 MiB; 48.0 MiB in use of a 64.0 MiB limit "
	      "(largest tags: weights 40.0 MiB, kv-cache 8.0 MiB)",
	      cumoor_alloc(dev, 32 * MIB, NULL, &ptr));
	ck_assert_ptr_null(ptr);
	ck_assert(_i || strstr(cumoor_error(), "CUMOOR_OVERFLOW=1G"));
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, SIZE_MAX, NULL, &ptr));
	ck_assert_uint_eq(stats().failures, 2);
	release(weights, NULL);
	ck_assert_ptr_nonnull(alloc(56 * MIB, NULL));
}

static bool free_one(size_t size, void *data)
{
	void **victim = data;

	ck_assert_uint_eq(size, 8 * MIB);
	if (!*victim)
		return false;
	release(*victim, NULL);
	*victim = NULL;
	return true;
}

TEST(a_callback_can_make_room_before_a_failure)
{
	void *victim, *ptr;

	start_with_limit("8M");
	victim = alloc(6 * MIB, NULL);
	OK(cumoor_pressure_set(dev, free_one, &victim));
	alloc(8 * MIB, NULL);
	ck_assert_ptr_null(victim);
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, 8 * MIB, NULL, &ptr));
}

TEST_LOOP(reserved_memory_serves_any_stream_and_trims_back, BOTH_MODES)
{
	cumoor_stream s;
	uint64_t calls;
	void *block;

	start_in_mode(_i, "256M");
	s = new_stream(false);
	OK(cumoor_reserve(dev, 128 * MIB));
	FAILS(-ENOMEM, "out of memory", cumoor_reserve(dev, GIB));
	calls = stats().driver_calls;
	release(alloc(4 * MIB, s), s);
	release(alloc(128 * MIB, s), s);
	block = alloc(100 * MIB, NULL);
	ck_assert_uint_eq(stats().driver_calls, calls);
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(stats().reserved_bytes, _i ? 128 * MIB : 100 * MIB);
	release(block, s);
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(stats().reserved_bytes, 0);
}

TEST(a_trim_keeps_what_it_is_told_to)
{
	start_with_limit("256M");
	release(alloc(128 * MIB, NULL), NULL);
	OK(cumoor_trim(dev, 50 * MIB));
	ck_assert_uint_eq(stats().reserved_bytes, 50 * MIB);
}

TEST(a_lower_limit_sheds_idle_memory_and_keeps_live_blocks)
{
	void *live, *ptr;

	start();
	live = alloc(32 * MIB, NULL);
	paint(live, 32 * MIB, 1, NULL);
	release(alloc(512 * MIB, NULL), NULL);
	OK(cumoor_limit_set(dev, 42 * MIB));
	ck_assert_uint_le(stats().reserved_bytes, 42 * MIB);
	alloc(10 * MIB, NULL);
	OK(cumoor_limit_set(dev, 0));
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, 1, NULL, &ptr));
	inspect(live, 32 * MIB, 1, NULL);
	assert_intact(NULL);
}

TEST(a_device_without_virtual_memory_gets_plain_regions)
{
	spy_install();
	spy.no_virtual_memory = true;
	start();
	release(alloc(3 * MIB, NULL), NULL);
	ck_assert(spy.region_alloc.calls == 1 && !spy.page_create.calls);
}

TEST(a_million_blocks_can_be_live)
{
	int count = affordable(1000000);
	void **blocks = calloc(count, sizeof(void *));

	start();
	for (int i = 0; i < count; i++)
		blocks[i] = alloc(256, NULL);
	ck_assert_uint_eq(stats().blocks, count);
	ck_assert_uint_lt(stats().reserved_bytes, count * 256UL + 2 * MIB);
	for (int i = 0; i < count; i++)
		release(blocks[i * 7919UL % count], NULL);
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(stats().reserved_bytes, 0);
	free(blocks);
}

/* The program is exported, so this stands in for linking MPI. */
int MPI_Init(void);
int MPI_Init(void)
{
	return 0;
}

TEST_LOOP(a_rank_of_an_mpi_program_gets_a_plain_pool_unless_it_asks_for_pages, 4)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };

	setenv("OMPI_COMM_WORLD_RANK", "0", 1);
	setenv("OMPI_COMM_WORLD_LOCAL_RANK", "0", 1);
	setenv("OMPI_COMM_WORLD_SIZE", _i == 1 ? "1" : "2", 1);
	if (_i == 2)
		configure("CUMOOR_POOL", "paged");
	if (_i == 3)
		configure("CUMOOR_OVERFLOW", "8M");
	start();
	OK(cumoor_block_find(alloc(MIB, NULL), &block));
	ck_assert_int_eq(block.region != NULL, _i == 0);
}
