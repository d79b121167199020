// SPDX-License-Identifier: MIT
/* Tests that take the whole card, so nothing else may run beside them. */

#include "rig/heap.h"
#include "rig/kernel.h"

static uint64_t available(void)
{
	uint64_t bytes;

	OK(cumoor_device_available(dev, &bytes));
	return bytes;
}

/* The risk: 60 GiB is allocated and freed, and then 70 GiB fails on an 80 GiB card. */
TEST_LOOP(a_larger_block_follows_a_large_one, 2)
{
	uint64_t eighth;
	char *block;

	expect_sparse_memory();
	configure("CUMOOR_POOL", _i ? "plain" : "paged");
	start();
	kernels_load();
	eighth = available() / 8 / MIB * MIB;
	block = alloc(6 * eighth, NULL);
	alloc(MIB, NULL);
	release(block, NULL);
	block = alloc(7 * eighth, NULL);
	paint(block + 7 * eighth - MIB, MIB, 1, NULL);
	inspect(block + 7 * eighth - MIB, MIB, 1, NULL);
	assert_intact(NULL);
}

/* The risk: another process, or cuBLAS, takes memory, so the driver refuses before the limit. */
TEST(memory_taken_by_others_is_worked_around)
{
	void *blocks[8], *theirs, *ptr;

	start();
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = alloc(256 * MIB, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i += 2)
		release(blocks[i], NULL);
	OK(PLATFORM(region_alloc, available() - 200 * MIB, &theirs));
	alloc(GIB, NULL);
	ck_assert_uint_gt(stats().pages_moved, 0);
	FAILS(-ENOMEM, "free on the card", cumoor_alloc(dev, GIB, NULL, &ptr));
	OK(PLATFORM(region_free, theirs));
	ck_assert_ptr_nonnull(alloc(GIB, NULL));
}

TEST(the_driver_confirms_what_is_reserved_and_trimmed)
{
	uint64_t before;
	void *block;

	start();
	release(alloc(1, NULL), NULL);
	OK(cumoor_trim(dev, 0));
	before = available();
	block = alloc(GIB, NULL);
	ck_assert(before - available() >= GIB && before - available() <= GIB + 4 * MIB);
	release(block, NULL);
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_ge(available() + 4 * MIB, before);
}
