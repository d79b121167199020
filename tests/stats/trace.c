// SPDX-License-Identifier: MIT
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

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
	OK(cumoor_tag_set("kv cache #1\n\u00e9\xc2\x9b"));
	block = alloc(1000, NULL);
	OK(cumoor_use(dev, block, s));
	run_in_child(nothing);
	release(block, NULL);
	OK(cumoor_tag_set(NULL));
	OK(cumoor_free_cached(dev, alloc(8, NULL)));
}

TEST(a_trace_has_each_event_once)
{
	static const char *const expected[] = {
		"# cumoor trace 2",
		"a 1 1000 0 tag=kv%20cache%20%231%0A\u00e9%C2%9B device=0 reserved=2097152 time=",
		"u 1 2 time=",
		"f 1 0 time=",
		"a 2 8 0 device=0",
		"f 2 0 cached=1 time=",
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

static void record_one_block(size_t size)
{
	configure("CUMOOR_TRACE", "trace");
	start();
	alloc(size, NULL);
}

static void assert_one_block(const char *path, size_t size)
{
	const char *text = read_text(path);
	char begins[64];

	snprintf(begins, sizeof(begins), "# cumoor trace 2\na 1 %zu 0 ", size);
	ck_assert_msg(!strncmp(text, begins, strlen(begins)), "%s has: %s", path, text);
	ck_assert_str_eq(strchrnul(text + strlen(begins), '\n'), "\n");
}

static void record_and_be_killed(void)
{
	record_one_block(1000);
	raise(SIGKILL);
}

TEST(a_killed_process_leaves_its_whole_trace)
{
	enter_scratch();
	ck_assert(WIFSIGNALED(run_in_child(record_and_be_killed)));
	assert_one_block("trace", 1000);
}

TEST(an_old_trace_stays_until_the_first_allocation)
{
	write_text("trace", "a 1 5\n");
	configure("CUMOOR_TRACE", "trace");
	start();
	ck_assert_str_eq(read_text("trace"), "a 1 5\n");
	alloc(1000, NULL);
	assert_one_block("trace", 1000);
}

static pid_t record_elsewhere_and_stop(size_t size)
{
	pid_t pid = fork();

	if (!pid) {
		record_one_block(size);
		raise(SIGSTOP);
		_exit(0);
	}
	ck_assert_int_eq(waitpid(pid, NULL, WUNTRACED), pid);
	return pid;
}

/* With and without file locks. */
TEST_LOOP(two_processes_with_one_path_keep_a_trace_each, 2)
{
	const char *log = capture_log();
	char taken[32], own[32];
	pid_t other;

	snprintf(taken, sizeof(taken), "trace.%d", getpid());
	snprintf(own, sizeof(own), "trace.%d", getpid() + 1);
	write_text(taken, "a 1 5\n");
	if (_i)
		refuse_system_call(SYS_flock, ENOSYS);
	other = record_elsewhere_and_stop(1000);
	record_one_block(2000);
	kill(other, SIGKILL);
	assert_one_block("trace", 1000);
	assert_one_block(own, 2000);
	ck_assert_str_eq(read_text(taken), "a 1 5\n");
	ck_assert_ptr_nonnull(strstr(log, own));
}

TEST(streams_past_the_formats_last_use_its_numbers_again)
{
	cumoor_stream s = NULL;

	use_host();
	enter_scratch();
	configure("CUMOOR_TRACE", "trace");
	start();
	for (int i = 0; i < 4100; i++)
		s = new_stream(true);
	release(alloc(1000, s), s);
	ck_assert_int_lt(strtol(strstr(read_text("trace"), "a 1 1000 ") + 9, NULL, 10), 4096);
	ck_assert_int_lt(strtol(strstr(read_text("trace"), "f 1 ") + 4, NULL, 10), 4096);
}
