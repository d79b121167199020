// SPDX-License-Identifier: MIT
/* Fork and exit: a child, or a destructor, must not call into a driver that is not there. */

#include <fcntl.h>

#include "rig/files.h"
#include "rig/kernel.h"

static void *block;

static void use_everything_in_child(void)
{
	void *ptr;

	FAILS(-ECHILD, "forked", cumoor_alloc(dev, 256, NULL, &ptr));
	FAILS(-ECHILD, "forked", cumoor_free(dev, block, NULL));
	FAILS(-ECHILD, "forked", cumoor_use(dev, block, NULL));
	FAILS(-ECHILD, "forked", cumoor_copy(dev, block, &ptr, 8, NULL));
	FAILS(-ECHILD, "forked", cumoor_read(dev, block, 8, 0, 0, NULL));
	FAILS(-ECHILD, "forked", cumoor_sync(dev, NULL));
	FAILS(-ECHILD, "forked", cumoor_pinned_alloc(0, 256, &ptr));
	FAILS(-ECHILD, "forked", cumoor_trim(dev, 0));
	FAILS(-ECHILD, "forked", cumoor_device_get(0, &dev));
}

TEST(a_forked_child_fails_cleanly_and_the_parent_goes_on)
{
	unsigned char *bytes = random_bytes(4 * MIB, 1);

	start();
	release(alloc(256, NULL), NULL);
	block = alloc(4 * MIB, NULL);
	OK(cumoor_copy(dev, block, bytes + 1, 3 * MIB, NULL));
	ck_assert_int_eq(run_in_child(use_everything_in_child), 0);
	OK(cumoor_copy(dev, block, bytes, 4 * MIB, NULL));
	assert_holds(block, bytes, 4 * MIB, NULL);
}

TEST(a_closed_standard_stream_stays_closed_to_the_program)
{
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	start();
	block = alloc(MIB, NULL);
	ck_assert(write(STDOUT_FILENO, "x", 1) < 0 && errno == EBADF);
	ck_assert(read(STDIN_FILENO, &(char){ 0 }, 1) < 0 && errno == EBADF);
	ck_assert_int_gt(open("/dev/null", O_WRONLY), STDERR_FILENO);
}

static void late_destructor(void)
{
	if (cumoor_free(dev, block, NULL) != -ESHUTDOWN || cumoor_sync(dev, NULL) != -ESHUTDOWN)
		_exit(1);
}

static void exit_with_a_destructor(void)
{
	atexit(late_destructor);
	start();
	block = alloc(MIB, NULL);
}

TEST(a_destructor_at_exit_does_not_reach_the_driver)
{
	ck_assert_int_eq(run_in_child(exit_with_a_destructor), 0);
}

static void exit_in_mid_transfer(void)
{
	static struct cumoor_request *requests[2];
	struct cumoor_segment segment = { .size = 64 * MIB,
					  .fd = open_data(random_bytes(64 * MIB, 1), 64 * MIB) };
	cumoor_stream s;

	start();
	s = new_stream(false);
	segment.ptr = alloc(segment.size, NULL);
	delay(200000, s);
	OK(cumoor_read_async(dev, &segment, 1, s, &requests[0]));
	OK(cumoor_read_async(dev, &segment, 1, NULL, &requests[1]));
}

TEST(exit_stops_transfers_under_way)
{
	ck_assert_int_eq(run_in_child(exit_in_mid_transfer), 0);
}

static void leak(void)
{
	ck_assert(freopen("stderr", "w", stderr));
	configure("CUMOOR_LEAKS", "on");
	start();
	OK(cumoor_tag_set("forgotten"));
	alloc(3 * MIB, NULL);
}

TEST(leaks_are_reported_at_exit_on_request)
{
	enter_scratch();
	ck_assert_int_eq(run_in_child(leak), 0);
	ck_assert(strstr(read_text("stderr"), "3.0 MiB in 1 block(s): forgotten"));
}
