// SPDX-License-Identifier: MIT
/* The slots of all but the first few workers are pinned while a transfer runs. */

#include "rig/spy.h"

#define SIZE (40 * MIB)

static unsigned char *bytes;
static void *block;

static void set_up(void)
{
	spy_install();
	configure("CUMOOR_IO_THREADS", "8");
	configure("CUMOOR_IO_SLOT", "1M");
	bytes = random_bytes(SIZE, 1);
	start();
	block = alloc(SIZE, NULL);
}

/* Until a later worker has woken in time to find work. */
static void copy_until(bool (*done)(void))
{
	do
		OK(cumoor_copy(dev, block, bytes, SIZE, NULL));
	while (!done());
	assert_holds(block, bytes, SIZE, NULL);
}

static bool all_are_pinned(void)
{
	return pinned_stats().reserved_bytes > 16 * MIB;
}

TEST(all_slots_are_pinned_only_once_much_has_been_moved)
{
	unsigned char *back = random_bytes(SIZE, 2);
	uint64_t reserved;

	set_up();
	OK(cumoor_copy(dev, block, bytes, SIZE, NULL));
	ck_assert(!all_are_pinned());
	copy_until(all_are_pinned);
	reserved = pinned_stats().reserved_bytes;

	OK(cumoor_copy(dev, back + 1, block, SIZE - 1, NULL));
	ck_assert(!memcmp(back + 1, bytes, SIZE - 1));
	ck_assert_uint_eq(pinned_stats().reserved_bytes, reserved);
	OK(cumoor_trim(NULL, 0));
	ck_assert(!pinned_stats().reserved_bytes && !spy.registrations);
}

static const char *warnings;

static bool has_warned(void)
{
	return strstr(warnings, "pinned memory is short");
}

/* With room for smaller slots, and for none. */
TEST_LOOP(the_later_workers_make_do_with_what_is_left, 2)
{
	warnings = capture_log();
	configure("CUMOOR_PINNED_LIMIT", _i ? "10M" : "16M");
	set_up();
	copy_until(has_warned);
	OK(cumoor_copy(dev, block, bytes + 1, SIZE - 1, NULL));
	assert_holds(block, bytes + 1, SIZE - 1, NULL);
	ck_assert_uint_eq(pinned_stats().blocks, 0);
}
