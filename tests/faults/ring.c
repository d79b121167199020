// SPDX-License-Identifier: MIT
/* Each read, write and fetch inside io_uring goes wrong in turn. */

#include "rig/ring.h"

#include "rig/files.h"

#define SIZE (2 * MIB + 777)
#define OFFSET 123

static unsigned char *bytes; /* of the whole file */
static void *block;
static int fd;

static int transfer(bool writing)
{
	if (writing)
		return cumoor_write(dev, block, SIZE, fd, OFFSET, NULL);
	return cumoor_read(dev, block, SIZE, fd, OFFSET, NULL);
}

/* New bytes at the source, so that nothing can pass on what an earlier turn moved. */
static void renew(bool writing)
{
	for (size_t i = 0; i < SIZE; i += 509)
		bytes[OFFSET + i]++;
	if (writing)
		OK(cumoor_copy(dev, block, bytes + OFFSET, SIZE, NULL));
	else
		ck_assert_int_eq(pwrite(fd, bytes + OFFSET, SIZE, OFFSET), SIZE);
}

static void assert_both_agree(void)
{
	assert_holds(block, bytes + OFFSET, SIZE, NULL);
	assert_file_is(fd, bytes, OFFSET + SIZE);
}

static void set_up(bool fetching)
{
	configure("CUMOOR_DIRECT", fetching ? "never" : "always");
	configure("CUMOOR_IO_SLOT", fetching ? "1M" : "256K");
	configure("CUMOOR_IO_THREADS", "2");
	capture_log();
	bytes = random_bytes(OFFSET + SIZE, 1);
	fd = open_data(bytes, OFFSET + SIZE);
	uncache(fd);
	rings_watch();
	start();
	block = alloc(SIZE, NULL);
}

/* Reading or writing; cut short or failed; once or from then on. */
TEST_LOOP(what_the_ring_leaves_undone_is_done_without_it, 8)
{
	bool writing = _i & 1;
	unsigned int turn = 0;

	set_up(false);
	ring_calls.error = _i & 2;
	ring_calls.lasting = _i & 4;
	do {
		renew(writing);
		ring_calls.calls = 0;
		ring_calls.fail_in = ++turn;
		OK(transfer(writing));
		ring_calls.fail_in = 0;
		assert_both_agree();
	} while (ring_calls.calls >= turn);
	ck_assert_uint_gt(turn, SIZE / (256 * KIB));
}

/* Cut short, or failed. */
TEST_LOOP(what_the_ring_leaves_unfetched_is_read_all_the_same, 2)
{
	set_up(true);
	ring_calls.error = _i;
	ring_calls.fail_always = true;
	OK(transfer(false));
	ck_assert_uint_gt(ring_calls.calls, 0);
	assert_both_agree();
}

TEST_LOOP(a_range_that_fails_both_ways_is_an_error_and_a_retry_works, 2)
{
	struct io_faults *faults = _i ? &write_faults : &read_faults;

	set_up(false);
	ring_calls.error = EBADF;
	for (size_t at = 100 * KIB; at < SIZE; at += 256 * KIB) {
		renew(_i);
		ring_calls.fail_always = true;
		faults->bad_offset = (off_t)at;
		FAILS(-EIO, _i ? "cannot write" : "cannot read", transfer(_i));
		ring_calls.fail_always = false;
		faults->bad_offset = 0;
		OK(transfer(_i));
		assert_both_agree();
		ck_assert_uint_eq(pinned_stats().blocks, 0);
	}
}
