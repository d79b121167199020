// SPDX-License-Identifier: MIT
/* Which buffer is evicted: in loops, after a change of phase, and as the caller expects. */

#include "rig/buffers.h"

#define SIZE (2 * MIB)
#define MANY 32
#define ROOM 14

static struct cumoor_buffer *buffers[MANY];
static cumoor_stream s;

static void set_up(void)
{
	start_with_limit("28M");
	kernels_load();
	s = new_stream(true);
	for (int i = 0; i < MANY; i++)
		write_buffer(NULL, buffers[i] = new_buffer(SIZE), i + 1, NULL);
}

static bool is_there(int i)
{
	return info_of(buffers[i]).devices;
}

/* Returns whether it had to be fetched. */
static int use(int i)
{
	bool missing = !is_there(i);

	acquire(dev, buffers[i], CUMOOR_READ, s);
	let_go(dev, buffers[i], CUMOOR_READ, s);
	return missing;
}

static int loop(int first, int count)
{
	int fetched = 0;

	for (int i = first; i < first + count; i++)
		fetched += use(i);
	return fetched;
}

/* Also while the stream lags, when older buffers are at rest and the newest are not. */
TEST_LOOP(most_of_a_loop_stays, 4)
{
	int count = _i / 2 ? MANY : ROOM + 2;

	set_up();
	loop(0, count);
	for (int pass = 0; pass < 4; pass++) {
		struct gate *gate = _i % 2 ? gate_close(s) : NULL;

		ck_assert_int_le(loop(0, count), count - ROOM + 1);
		if (gate)
			gate_open(gate);
		OK(cumoor_sync(dev, s));
	}
}

TEST(most_of_a_loop_stays_when_it_prefetches)
{
	int count = ROOM + 4, fetched = 0;

	set_up();
	for (int step = 0; step < 8 * count; step++) {
		int next = (step + 1) % count;

		fetched += step >= 7 * count && !is_there(next);
		OK(cumoor_prefetch(dev, buffers[next]));
		ck_assert(!use(step % count) || !step);
		OK(cumoor_sync(dev, s));
	}
	ck_assert_int_le(fetched, count - ROOM + 3);
}

TEST(a_new_phase_displaces_the_old)
{
	set_up();
	for (int pass = 0; pass < 3; pass++)
		loop(0, MANY);
	loop(0, ROOM);
	loop(0, ROOM);
	loop(0, ROOM);
	ck_assert_int_eq(loop(0, ROOM), 0);
}

/* Each is used three times running, so it must not be the next to go. */
TEST(a_sliding_window_is_not_fetched_again_and_again)
{
	int fetched = 0;

	set_up();
	for (int pass = 0; pass < 10; pass++) {
		for (int i = 0; i + 3 <= MANY; i++) {
			fetched += loop(i, 3);
			OK(cumoor_sync(dev, s));
		}
	}
	ck_assert_int_le(fetched, 10 * MANY + 2 * MANY);
}

TEST(what_is_expected_latest_goes_first_but_after_the_rest)
{
	set_up();
	loop(0, ROOM);
	OK(cumoor_sync(dev, s));
	for (int i = 0; i < ROOM; i++)
		OK(cumoor_buffer_expect(buffers[i], 100 + i));
	OK(cumoor_buffer_expect(buffers[3], 0));
	OK(cumoor_buffer_expect(buffers[5], CUMOOR_NEVER));
	for (int i = 0; i < 4; i++) {
		int victim = (int[]){ 5, 3, ROOM - 1, ROOM - 2 }[i];

		ck_assert(is_there(victim));
		OK(cumoor_buffer_expect(buffers[ROOM + i], 1));
		use(ROOM + i);
		ck_assert(!is_there(victim));
	}
	ck_assert_int_eq(cumoor_buffer_expect(buffers[0], (uint64_t)1 << 62), -EINVAL);
	ck_assert_int_eq(cumoor_buffer_expect(NULL, 1), -EINVAL);
}
