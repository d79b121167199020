// SPDX-License-Identifier: MIT
#include "rig/kernel.h"
#include "rig/spy.h"

static char ran[8];

static void note(void *data)
{
	ran[strlen(ran)] = *(const char *)data;
}

static void free_block(void *block)
{
	release(block, NULL);
}

TEST(deferred_functions_run_in_order_once_their_stream_is_there)
{
	cumoor_stream s, other;
	struct gate *gate;

	start();
	s = new_stream(false);
	other = new_stream(true);
	gate = gate_close(s);
	OK(cumoor_defer(dev, s, note, "a"));
	OK(cumoor_defer(dev, s, note, "b"));
	OK(cumoor_defer(dev, other, note, "c"));
	OK(cumoor_sync(dev, other));
	ck_assert_str_eq(ran, "c");
	gate_open(gate);
	OK(cumoor_sync(dev, s));
	OK(cumoor_poll(dev));
	ck_assert_str_eq(ran, "cab");
}

TEST_LOOP(a_sync_runs_them_though_their_event_lags_behind_the_stream, 2)
{
	cumoor_stream s;

	spy_install();
	start();
	s = new_stream(_i);
	spy.event_query.error = -EAGAIN;
	spy.event_query.fail_always = true;
	OK(cumoor_defer(dev, s, note, "a"));
	OK(cumoor_sync(dev, s));
	ck_assert_str_eq(ran, "a");
}

TEST(a_warm_allocation_runs_them_too)
{
	start();
	release(alloc(256, NULL), NULL);
	OK(cumoor_defer(dev, NULL, note, "a"));
	OK(PLATFORM(stream_sync, NULL));
	ck_assert_str_eq(ran, "");
	alloc(256, NULL);
	ck_assert_str_eq(ran, "a");
}

TEST(they_run_before_an_allocation_fails)
{
	start_with_limit("4M");
	OK(cumoor_defer(dev, NULL, free_block, alloc(4 * MIB, NULL)));
	OK(PLATFORM(stream_sync, NULL));
	ck_assert_ptr_nonnull(alloc(4 * MIB, NULL));
}
