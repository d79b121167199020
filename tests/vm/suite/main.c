// SPDX-License-Identifier: MIT
/* Usage: suites NAME... Runs those suites, as root, in the guest. */
#include <err.h>

#include "support.h"

/* Only there to end a hang. */
#define TIMEOUT_SECONDS 900

static const struct {
	const char *name;
	void (*add_tests)(struct cases *cases);
} suites[] = {
	{ "abi", abi_tests },	    { "budget", budget_tests }, { "card", card_tests },
	{ "faults", faults_tests }, { "limit", limit_tests },	{ "module", module_tests },
	{ "owner", owner_tests },   { "pin", pin_tests },	{ "signal", signal_tests },
	{ "stale", stale_tests },   { "sysfs", sysfs_tests },
};

static void start_as_root(void)
{
	await(sysfs_number("client_count") == 0);
	cgroups_reset();
	assert_nothing_pinned();
	client = client_new();
}

static void start_as_user(void)
{
	start_as_root();
	become(USER, USER_MEMLOCK);
}

void add_for_root(struct cases *cases, const TTest *test)
{
	tcase_add_test(cases->root, test);
}

void add_for_all(struct cases *cases, const TTest *test)
{
	tcase_add_test(cases->root, test);
	tcase_add_test(cases->user, test);
}

static TCase *add_case(Suite *suite, const char *name, SFun start)
{
	TCase *tcase = tcase_create(name);

	tcase_set_timeout(tcase, TIMEOUT_SECONDS);
	tcase_add_checked_fixture(tcase, start, NULL);
	suite_add_tcase(suite, tcase);
	return tcase;
}

static Suite *suite_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(suites); i++) {
		struct cases cases;
		Suite *suite;

		if (strcmp(name, suites[i].name) != 0)
			continue;
		suite = suite_create(name);
		cases.root = add_case(suite, "root", start_as_root);
		cases.user = add_case(suite, "user", start_as_user);
		suites[i].add_tests(&cases);
		return suite;
	}
	errx(2, "no suite is called %s", name);
}

int main(int argc, char **argv)
{
	SRunner *runner = srunner_create(NULL);
	int failed;

	for (int i = 1; i < argc; i++)
		srunner_add_suite(runner, suite_named(argv[i]));

	/* Among the kernel's messages, to show which test caused one. */
	srunner_set_tap(runner, "/dev/console");
	srunner_run_all(runner, CK_SILENT);

	failed = srunner_ntests_failed(runner);
	if (failed)
		srunner_print(runner, CK_NORMAL);
	printf("%d passed, %d failed\n", srunner_ntests_run(runner) - failed, failed);
	srunner_free(runner);
	return failed > 0;
}
