// SPDX-License-Identifier: MIT
/* Whole programs that know nothing of cumoor, alone and beside other preloaded libraries. */

#include <sys/personality.h>

#include "preload/support/processes.h"
#include "rig/heap.h"

/* With this limit, the program's second allocation fails if each is counted once. */
#define LIMIT "96M"
#define LIMITED "results 0 2\n"
#define UNLIMITED "results 0 0\n"

#define assert_printed(output, words) ck_assert_msg(strstr(output, words), "it said: %s", output)

TEST_MODES(a_program_that_does_not_link_cumoor_is_limited_and_summarised)
{
	const char *output;

	choose_mode(_i);
	setenv("CUMOOR_DEVICE_LIMIT", LIMIT, 1);
	setenv("CUMOOR_SUMMARY", "1", 1);
	output = RUN(built("allocate"));
	assert_printed(output, LIMITED);
	assert_printed(output, "device 0: peak 64.0 MiB used, 64.0 MiB reserved of 96.0 MiB");
}

TEST(one_switch_turns_the_layer_off)
{
	choose_mode(LAYER_OFF);
	setenv("CUMOOR_DEVICE_LIMIT", LIMIT, 1);
	setenv("CUMOOR_SUMMARY", "1", 1);
	ck_assert_str_eq(RUN(built("allocate")), UNLIMITED);
}

TEST_MODES(the_layer_does_nothing_on_another_platform)
{
	choose_mode(_i);
	use_host();
	setenv("CUMOOR_DEVICE_LIMIT", LIMIT, 1);
	ck_assert_str_eq(RUN(built("allocate")), UNLIMITED);
}

TEST_MODES(a_setting_that_makes_no_sense_is_reported_and_fails_no_call)
{
	const char *output;

	choose_mode(_i);
	setenv("CUMOOR_DEVICE_LIMIT", "plenty", 1);
	output = RUN(built("allocate"));
	assert_printed(output, UNLIMITED);
	assert_printed(output, "CUMOOR_DEVICE_LIMIT");
}

TEST(a_process_that_never_uses_cuda_loads_the_layer_and_no_more)
{
	char *with = strdup(RUN(built("idle"))), *rest = with;
	const char *without;

	assert_printed(with, "libcumoor-preload.so");
	unsetenv("LD_PRELOAD");
	without = RUN(built("idle"));
	for (char *line; (line = strsep(&rest, "\n"));) {
		const char *path = strchr(line, '/');

		if (path && strstr(path, ".so") && !strstr(path, "libcumoor-preload.so"))
			ck_assert_msg(strstr(without, path), "it has also loaded %s", path);
	}
	free(with);
}

static void preload_too(const char *library, bool first)
{
	const char *other = built(library), *layer = getenv("LD_PRELOAD");
	char both[2 * 4096];

	snprintf(both, sizeof(both), "%s:%s", first ? other : layer, first ? layer : other);
	setenv("LD_PRELOAD", both, 1);
}

/* At -O0 and -O2; before the layer and after; going on by RTLD_NEXT and by libcuda's handle. */
TEST_LOOP(another_interposer_and_the_layer_each_see_a_call_once, 8)
{
	const char *output;

	preload_too(_i & 1 ? "libinterposer-O2.so" : "libinterposer-O0.so", _i & 2);
	if (_i & 4)
		setenv("INTERPOSER_OPENS", "1", 1);
	choose_mode(LAYER_ON);
	setenv("CUMOOR_DEVICE_LIMIT", LIMIT, 1);
	output = RUN(built("allocate"));
	assert_printed(output, LIMITED);
	ck_assert_int_eq(count_occurrences(output, "interposed"), 2);
}

TEST(a_library_that_replaces_dlsym_may_call_it_from_its_wrappers)
{
	if (sanitized())
		skip("a sanitizer cannot start behind that library's dlsym()");
	preload_too("libwrapper.so", false);
	choose_mode(LAYER_ON);
	setenv("CUMOOR_DEVICE_LIMIT", LIMIT, 1);
	ck_assert_str_eq(strstr(RUN(built("allocate")), "results") ?: "", LIMITED);
}

TEST_LOOP(another_interposer_sees_a_registration_once, 2)
{
	preload_too("libtracer.so", _i);
	ck_assert_str_eq(RUN(built("register")), "traced\n");
}

TEST_LOOP(another_interposer_sees_a_later_call_once_after_a_suspension, 2)
{
	need_standin("only the stand-in has such a call");
	setenv(STANDIN_LATER, "1", 1);
	preload_too("libtracer.so", _i);
	choose_mode(LAYER_POOL);
	ck_assert_str_eq(RUN(built("weigh")), "traced\n");
}

/* ASan wants to be the first library, and calls dlsym() before it has started. */
TEST_MODES(a_program_with_asan_starts)
{
	const char *program = built("allocate-asan"), *output;

	if (access(program, X_OK))
		skip("the compiler has no ASan, or this build has sanitizers of its own");
	personality(ADDR_NO_RANDOMIZE); /* it cannot cope with as much as new kernels have */
	if (!find_standin())
		setenv("ASAN_OPTIONS", "protect_shadow_gap=0:detect_leaks=0", 1);
	choose_mode(_i);
	setenv("CUMOOR_DEVICE_LIMIT", LIMIT, 1);
	output = RUN(program);
	assert_printed(output, LIMITED);
}
