// SPDX-License-Identifier: MIT
#include "rig/files.h"

static void nothing(void)
{
}

static void record(void)
{
	cumoor_stream s;
	void *block;

	setenv("SLURM_PROCID", "1", 1);
	setenv("RANK", "5", 1);
	configure("CUMOOR_TRACE", "rank%r-100%%.trace");
	start();
	s = new_stream(true);
	OK(cumoor_tag_set("kv cache #1\n"));
	block = alloc(1000, NULL);
	OK(cumoor_use(dev, block, s));
	run_in_child(nothing);
	release(block, NULL);
}

TEST(a_trace_has_each_event_once)
{
	static const char *const expected[] = {
		"# cumoor trace 1",
		"a 1 1000 0 tag=kv%20cache%20%231%0A device=0 reserved=2097152 time=",
		"u 1 1 time=",
		"f 1 0 time=",
		"",
	};
	char *lines;

	enter_scratch();
	ck_assert_int_eq(run_in_child(record), 0);
	lines = read_text("rank5-100%.trace");
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		const char *line = strsep(&lines, "\n");

		ck_assert_msg(!strncmp(line, expected[i], strlen(expected[i])), "line: %s", line);
	}
	ck_assert_ptr_null(lines);
}

TEST(a_trace_can_be_named_after_the_process)
{
	char name[32];

	enter_scratch();
	configure("CUMOOR_TRACE", "%p");
	start();
	snprintf(name, sizeof(name), "%d", getpid());
	OK(access(name, F_OK));
}

TEST(a_trace_that_cannot_be_made_is_an_error)
{
	configure("CUMOOR_TRACE", "/no/such/folder/trace");
	FAILS(-ENOENT, "CUMOOR_TRACE", cumoor_device_get(0, &dev));
	configure("CUMOOR_TRACE", "trace-%q");
	FAILS(-EINVAL, "CUMOOR_TRACE", cumoor_device_get(0, &dev));
}

TEST(a_full_disk_ends_the_trace_and_not_the_program)
{
	const char *log = capture_log();

	configure("CUMOOR_TRACE", "/dev/full");
	start();
	for (int i = 0; i < 5000; i++)
		release(alloc(256, NULL), NULL);
	ck_assert(strstr(log, "recording stops"));
}
