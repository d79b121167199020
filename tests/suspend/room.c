// SPDX-License-Identifier: MIT
/* Too little room: on the host for a suspend, and on the device for a resume. */

#include <sys/stat.h>

#include "rig/files.h"
#include "rig/heap.h"
#include "rig/spy.h"
#include "suspend/filled.h"

#define SIZE (12 * PAGE)
#define MARGIN (128 * MIB) /* in a cgroup of 1 GiB */

static void cgroup_leave_room(size_t room)
{
	char text[32];

	snprintf(text, sizeof(text), "%zu\n", GIB - MARGIN - room);
	write_text("root/sys/fs/cgroup/job/memory.current", text);
}

static void start_in_cgroup(size_t room)
{
	write_text("root/proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable: 16000000 kB\n");
	write_text("root/proc/self/cgroup", "0::/job\n");
	write_text("root/sys/fs/cgroup/job/memory.max", "1073741824\n");
	cgroup_leave_room(room);
	configure("CUMOOR_SYSROOT", "root");
	start_with_limit("64M");
}

static void spill_to_disk(void)
{
	skip_unless_scratch_is_a_disk();
	enter_scratch();
	OK(mkdir("spill", 0700));
	configure("CUMOOR_SPILL_DIR", "spill");
}

/* The rest of the job takes its cgroup's memory once a few rounds have been copied. */
static void use_up_room(const char *path)
{
	static bool done;

	if (done || !strstr(path, "meminfo") || spy.copy.calls < 3)
		return;
	done = true;
	cgroup_leave_room(0);
}

static void assert_running(struct filled block)
{
	ck_assert(!stats().suspended_bytes && stats().reserved_bytes == block.size);
	assert_whole(block);
}

TEST(with_no_room_in_its_cgroup_it_refuses_with_the_numbers)
{
	struct filled block;

	start_in_cgroup(10 * MIB);
	block = filled_new(NULL, SIZE);
	FAILS(-ENOMEM,
	      "needs 24.0 MiB of host memory, and the machine and the job's cgroup have "
	      "room for 10.0 MiB, beside a margin of 128.0 MiB. CUMOOR_SPILL_DIR",
	      cumoor_suspend(dev, NULL, 0));
	assert_running(block);
	OK(cumoor_suspend(dev, NULL, CUMOOR_SUSPEND_DISCARD));
}

TEST(a_spill_folder_in_memory_is_no_room)
{
	if (!*memory_root)
		skip("it needs /dev/shm");
	configure("CUMOOR_SPILL_DIR", memory_root);
	start_in_cgroup(0);
	filled_new(NULL, PAGE);
	FAILS(-ENOMEM, "not on a disk", cumoor_suspend(dev, NULL, 0));
}

TEST_LOOP(when_the_room_runs_out_meanwhile_the_rest_goes_to_disk_or_nothing_goes, 2)
{
	struct filled block;

	if (_i)
		spill_to_disk();
	spy_install();
	start_in_cgroup(SIZE);
	block = filled_new(NULL, SIZE);
	spy.copy.calls = 0;
	before_open = use_up_room;
	FAILS(_i ? 0 : -ENOMEM, _i ? "" : "CUMOOR_SPILL_DIR", cumoor_suspend(dev, NULL, 0));
	if (_i) {
		ck_assert(stats().suspended_host_bytes && stats().suspended_disk_bytes);
		ck_assert(stats().suspended_host_bytes + stats().suspended_disk_bytes == SIZE);
		OK(cumoor_resume(dev, NULL, 0));
	}
	assert_running(block);
}

TEST(a_disk_that_fails_loses_nothing)
{
	struct filled block;

	spill_to_disk();
	configure("CUMOOR_IO", "threads");
	configure("CUMOOR_IO_MAP", "off");
	start_in_cgroup(0);
	block = filled_new(NULL, SIZE);
	write_faults.bad_offset = SIZE / 2;
	FAILS(-EIO, "cannot suspend", cumoor_suspend(dev, NULL, 0));
	assert_running(block);
	write_faults.bad_offset = 0;
	OK(cumoor_suspend(dev, NULL, 0));
	read_faults.bad_offset = SIZE / 2;
	FAILS(-EIO, "cannot resume", cumoor_resume(dev, NULL, 0));
	ck_assert(!stats().reserved_bytes && stats().suspended_disk_bytes == SIZE);
	read_faults.bad_offset = 0;
	OK(cumoor_resume(dev, NULL, 0));
	assert_running(block);
}

static size_t anonymous_bytes(void)
{
	char status[4096] = "";
	FILE *file = fopen("/proc/self/status", "r");
	const char *line;

	ck_assert(fread(status, 1, sizeof(status) - 1, file));
	fclose(file);
	line = strstr(status, "RssAnon:");
	if (!line || sanitized())
		skip("the process's own memory cannot be measured here");
	return strtoull(line + strlen("RssAnon:"), NULL, 10) * KIB;
}

TEST(it_pins_only_staging_and_a_resume_gives_the_hosts_memory_back)
{
	size_t before, pinned;

	configure("CUMOOR_IO_THREADS", "1"); /* or the suspend might be the first to need a slot */
	start_with_limit("128M");
	for (int i = 0; i < 4; i++)
		filled_new(NULL, SIZE);
	pinned = pinned_stats().peak_reserved_bytes;
	before = anonymous_bytes();
	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert_uint_ge(anonymous_bytes(), before + 3 * SIZE);
	OK(cumoor_resume(dev, NULL, 0));
	ck_assert_uint_lt(anonymous_bytes(), before + SIZE);
	ck_assert_uint_eq(pinned_stats().peak_reserved_bytes, pinned);
}

TEST(a_resume_that_finds_the_card_full_at_any_page_can_be_repeated)
{
	struct filled large, small;

	spy_install();
	start_with_limit("64M");
	large = filled_new(NULL, 4 * PAGE);
	small = filled_new(NULL, 100);
	OK(cumoor_suspend(dev, NULL, 0));
	spy.page_create.error = -ENOMEM;
	for (unsigned int page = 1; page <= 5; page++) {
		spy.page_create.lasting = true;
		spy.page_create.fail_in = page;
		FAILS(-ENOMEM, "cannot resume device 0", cumoor_resume(dev, NULL, 0));
		ck_assert(!spy.pages && stats().suspended_bytes == 5 * PAGE);
		assert_suspended(large);
	}
	spy.page_create.fail_in = 0;
	OK(cumoor_resume(dev, NULL, 0));
	assert_whole(large);
	assert_whole(small);
}

static void *free_once_refused(void *ptr)
{
	for (unsigned int calls = spy.available.calls; spy.available.calls < calls + 4;)
		usleep(1000);
	release(ptr, NULL);
	return NULL;
}

TEST(a_resume_waits_for_room_if_it_is_told_to)
{
	struct filled block;
	pthread_t thread;
	void *other;

	spy_install();
	start_with_limit("32M");
	block = filled_new(NULL, SIZE);
	OK(cumoor_suspend(dev, NULL, 0));
	other = alloc(SIZE, NULL);
	FAILS(-ENOMEM, "it needs 24.0 MiB, and the card and the limits have room for 8.0 MiB",
	      cumoor_resume(dev, NULL, 1000000));
	OK(pthread_create(&thread, NULL, free_once_refused, other));
	OK(cumoor_resume(dev, NULL, UINT64_MAX));
	pthread_join(thread, NULL);
	assert_whole(block);
}

/* Both are forked before the library starts, and share one card. */
static void idle_on_the_card(int orders, int answers)
{
	char byte;

	start();
	ck_assert(read(orders, &byte, 1) == 1);
	release(alloc(SIZE, NULL), NULL);
	ck_assert(write(answers, &byte, 1) == 1);
	exit((int)read(orders, &byte, 1));
}

TEST(a_resume_gets_a_neighbours_idle_memory)
{
	int orders[2], answers[2];
	struct filled block;
	char byte = 0;

	use_host();
	enter_scratch();
	configure("CUMOOR_HOST_CARDS", "cards");
	configure("CUMOOR_HOST_MEMORY", "32M");
	OK(pipe(orders));
	OK(pipe(answers));
	if (!fork()) {
		close(orders[1]);
		idle_on_the_card(orders[0], answers[1]);
	}
	start();
	block = filled_new(NULL, SIZE);
	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert(write(orders[1], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1);
	OK(cumoor_resume(dev, NULL, 10000000000));
	assert_whole(block);
}
