// SPDX-License-Identifier: MIT
/* Overflow that comes home. */

#include "rig/kernel.h"
#include "rig/spy.h"
#include "suspend/filled.h"

#define LIMIT (8 * PAGE)

static atomic_int closes, opens;
static atomic_bool refusing;
static _Thread_local bool never_refused;
static pthread_mutex_t launching = PTHREAD_MUTEX_INITIALIZER; /* held while the gate is closed */

static int close_gate(uint64_t patience_ns, const char **why)
{
	*why = "the test refuses";
	if (refusing && !never_refused)
		return -ETIMEDOUT;
	pthread_mutex_lock(&launching);
	closes++;
	return 0;
}

static void open_gate(void)
{
	opens++;
	pthread_mutex_unlock(&launching);
}

static int hold_gate(uint64_t patience_ns, bool step, const char **why)
{
	return close_gate(patience_ns, why);
}

static const struct cumoor_gate gate = { sizeof(gate), close_gate, open_gate, hold_gate,
					 open_gate };

/* Returns a block that is all in overflow. @filler gets the one that fills the device. */
static struct filled start_overflowing(void **filler)
{
	struct filled block;

	capture_log();
	configure("CUMOOR_OVERFLOW", "32M");
	start_with_limit("16M");
	*filler = filled_new("filler", LIMIT).ptr;
	block = filled_new(NULL, 4 * PAGE);
	ck_assert_uint_eq(stats().overflow_bytes, block.size);
	return block;
}

static uint64_t recall(void)
{
	uint64_t bytes;

	OK(cumoor_overflow_recall(dev, &bytes));
	return bytes;
}

TEST(it_comes_home_as_far_as_there_is_room_and_behind_queued_work)
{
	struct filled block;
	cumoor_stream s;
	void *filler;

	block = start_overflowing(&filler);
	ck_assert(!recall());
	OK(cumoor_limit_set(dev, LIMIT + PAGE));
	ck_assert_uint_eq(recall(), PAGE);
	assert_whole(block);

	kernels_load();
	s = new_stream(false);
	release(filler, NULL);
	gate_open_soon(gate_close(s));
	paint(block.ptr, block.size, 7, s);
	ck_assert_uint_eq(recall(), 3 * PAGE);
	ck_assert(!stats().overflow_bytes && stats().reserved_bytes <= LIMIT + PAGE);
	inspect(block.ptr, block.size, 7, s);
	assert_intact(s);
}

TEST(a_call_waits_for_room_that_was_freed_behind_long_work)
{
	void *filler;
	struct filled block = start_overflowing(&filler);
	cumoor_stream s = new_stream(false);

	delay(500000, s);
	release(filler, s);
	ck_assert_uint_eq(recall(), block.size);
	assert_whole(block);
}

/* As under PyTorch, whose frees wait for the whole device. */
TEST(it_comes_home_beside_a_busy_stream_and_idle_host_pages_go_too)
{
	void *filler;
	struct filled block = start_overflowing(&filler);

	OK(cumoor_gate_set(&gate));
	OK(cumoor_free_cached(dev, alloc(512, NULL)));
	OK(cumoor_free_cached(dev, filler));
	while (!opens) {
		pthread_mutex_lock(&launching);
		paint(block.ptr, block.size, 7, NULL);
		pthread_mutex_unlock(&launching);
		OK(cumoor_sync(dev, NULL));
	}
	ck_assert_uint_eq(stats().overflow_bytes, 0);
}

TEST(overflow_stays_through_a_suspend_and_takes_no_room_that_the_resume_needs)
{
	void *filler;
	struct filled block = start_overflowing(&filler);

	OK(cumoor_suspend(dev, "filler", 0));
	ck_assert(!recall());
	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert(stats().suspended_bytes == LIMIT && stats().overflow_bytes == block.size);
	OK(cumoor_resume(dev, NULL, 0));
	assert_whole(block);
}

TEST(any_call_that_fails_leaves_the_block_whole)
{
	struct filled block;
	void *filler;
	int err = -EIO;

	spy_install();
	block = start_overflowing(&filler);
	OK(cumoor_limit_set(dev, LIMIT + PAGE));
	for (unsigned int turn = 1; err || stats().overflow_bytes == block.size; turn++) {
		spy.any.fail_in = turn;
		err = cumoor_overflow_recall(dev, &(uint64_t){ 0 });
		spy.any.fail_in = 0;
		assert_whole(block);
		ck_assert(spy.pages == 12 && !spy.refused_unmaps);
	}
}

TEST(a_call_closes_the_gate_only_if_something_can_move)
{
	struct cumoor_gate partial = gate;
	void *filler;

	partial.hold = NULL;
	start_overflowing(&filler);
	refusing = true; /* also the library's own thread, which must not get there first */
	FAILS(-EINVAL, "NULL", cumoor_gate_set(&partial));
	OK(cumoor_gate_set(&gate));
	FAILS(-EEXIST, "a gate already", cumoor_gate_set(&gate));
	ck_assert(!recall() && !closes);
	release(filler, NULL);
	FAILS(-ETIMEDOUT, "the test refuses", cumoor_overflow_recall(dev, &(uint64_t){ 0 }));
	never_refused = true;
	ck_assert(recall() && closes == 1 && opens == 1);
}

/* It looks twice a second, so the steps outlast three looks. */
TEST(behind_a_gate_it_comes_home_by_itself_but_not_into_what_each_step_needs)
{
	struct filled block;
	void *filler;

	block = start_overflowing(&filler);
	OK(cumoor_gate_set(&gate));
	release(filler, NULL);
	for (int step = 0; step < 90; step++) {
		release(alloc(LIMIT, NULL), NULL);
		usleep(20000);
	}
	ck_assert(!closes && stats().overflow_bytes == block.size);
	while (!opens)
		usleep(10000);
	ck_assert(closes == 1 && !stats().overflow_bytes);
	assert_whole(block);
}

/* Under the spy, as on a card without the layer, a capture could be under way unseen. */
TEST(it_still_comes_home_after_a_neighbour_has_asked_for_memory)
{
	struct filled block;
	void *filler;

	spy_install();
	block = start_overflowing(&filler);
	OK(cumoor_gate_set(&gate));
	OK(cumoor_process_trim(getpid(), &(uint64_t){ 0 }));
	release(filler, NULL);
	while (stats().overflow_bytes)
		usleep(10000);
	assert_whole(block);
}
