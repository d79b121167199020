// SPDX-License-Identifier: MIT
/* cumoor-tests [--list | SUITE...]: run the suites, and end with the counts. */

#include <ftw.h>
#include <sys/mman.h>

#include "rig/files.h"

#define MAX_TESTS 1024
#define TIMEOUT_S 180

static struct {
	const TTest *test;
	int turns;
	char suite[64];
} tests[MAX_TESTS];
static size_t test_count;

/* Check cannot skip, so a test that does passes, and counts itself here. */
static atomic_int *skipped;

/* "../tests/pool/alloc.c" is in the suite "pool/alloc". */
void rig_register(const TTest *test, int turns)
{
	const char *name = strrchr(test->file, '/');

	if (test_count == MAX_TESTS)
		abort();
	while (name > test->file && name[-1] != '/')
		name--;
	snprintf(tests[test_count].suite, sizeof(tests->suite), "%.*s", (int)strlen(name) - 2,
		 name);
	tests[test_count].test = test;
	tests[test_count++].turns = turns;
}

void skip(const char *why)
{
	printf("skipped %s: %s\n", tcase_name(), why);
	++*skipped;
	exit(0);
}

int skips_so_far(void)
{
	return *skipped;
}

static bool is_chosen(const char *suite, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], suite))
			return true;
	return argc == 1;
}

static bool is_suite(const char *name)
{
	for (size_t i = 0; i < test_count; i++)
		if (!strcmp(tests[i].suite, name))
			return true;
	return false;
}

static void add_tests(SRunner *runner, int argc, char **argv)
{
	Suite *suite = NULL;

	for (size_t i = 0; i < test_count; i++) {
		TCase *tcase;

		if (!is_chosen(tests[i].suite, argc, argv))
			continue;
		if (!suite || strcmp(tests[i].suite, tests[i - 1].suite) != 0) {
			suite = suite_create(tests[i].suite);
			srunner_add_suite(runner, suite);
		}
		tcase = tcase_create(tests[i].test->name);
		tcase_set_timeout(tcase, TIMEOUT_S + 2 * soak_seconds());
		tcase_add_loop_test(tcase, tests[i].test, 0, tests[i].turns);
		suite_add_tcase(suite, tcase);
	}
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static int run(int argc, char **argv)
{
	SRunner *runner = srunner_create(NULL);
	int failed, total = 0;
	TestResult **failures;

	add_tests(runner, argc, argv);
	srunner_run_all(runner, CK_SILENT);
	failed = srunner_ntests_failed(runner);
	total = srunner_ntests_run(runner);
	failures = srunner_failures(runner);
	for (int i = 0; i < failed; i++)
		printf("FAILED %s, at or after %s:%d: %s\n", tr_tcname(failures[i]),
		       tr_lfile(failures[i]), tr_lno(failures[i]), tr_msg(failures[i]));
	printf("%d passed, %d failed, %d skipped\n", total - failed - *skipped, failed, *skipped);
	free(failures);
	srunner_free(runner);
	return failed || !total;
}

int main(int argc, char **argv)
{
	const char *tmp = getenv("TMPDIR");
	int status;

	if (argc == 2 && !strcmp(argv[1], "--list")) {
		for (size_t i = 0; i < test_count; i++)
			if (!i || strcmp(tests[i].suite, tests[i - 1].suite) != 0)
				puts(tests[i].suite);
		return 0;
	}
	for (int i = 1; i < argc; i++) {
		if (!is_suite(argv[i])) {
			fprintf(stderr, "there is no suite \"%s\": --list names them\n", argv[i]);
			return 2;
		}
	}
	setenv("CUMOOR_PLATFORM", "host", 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	skipped = mmap(NULL, sizeof(*skipped), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	snprintf(scratch_root, sizeof(scratch_root), "%s/cumoor-tests-XXXXXX",
		 tmp ? tmp : "/var/tmp");
	if (skipped == MAP_FAILED || !mkdtemp(scratch_root)) {
		perror(scratch_root);
		return 1;
	}
	snprintf(memory_root, sizeof(memory_root), "/dev/shm/cumoor-tests-XXXXXX");
	if (!mkdtemp(memory_root))
		*memory_root = '\0';
	status = run(argc, argv);
	nftw(memory_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
	nftw(scratch_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
	return status;
}
