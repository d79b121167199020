// SPDX-License-Identifier: MIT
/* Budgets on cgroups. */
#include <sys/stat.h>

#include "support.h"

static int budget_on_new(const char *path, uint64_t bytes)
{
	int cgroup = cgroup_make(path);

	ck_assert_int_eq(budget_set(client.fd, cgroup, bytes), 0);
	return cgroup;
}

static int pin_new(size_t size)
{
	int id = pin(client.fd, memory(size), size);

	return id < 0 ? id : 0;
}

static void other_user_pins_3_mib_in_a_step(void)
{
	cgroup_enter("job/step");
	become(OTHER_USER, 0);
	ck_assert_int_eq(pin_new(3 * MIB), 0);
}

static void user_pins_3_mib_in_the_job(void)
{
	cgroup_enter("job");
	become(USER, 0);
	ck_assert_int_eq(pin_new(3 * MIB), 0);
}

static void assert_next(struct cumoor_ioc_budget_next *next, int cgroup, const char *path)
{
	struct stat st;

	ck_assert_int_eq(fstat(cgroup, &st), 0);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_BUDGET_NEXT, next), 0);
	ck_assert_uint_eq(next->cgroup_id, st.st_ino);
	ck_assert_str_eq(next->path, path);
}

START_TEST(only_an_admin_manages_budgets)
{
	struct cumoor_ioc_budget_next next = { 0 };
	int cgroup = budget_on_new("job", MIB), opened_by_root = device_open();

	become(USER, 0);
	ck_assert_int_eq(budget_set(opened_by_root, cgroup, 2 * MIB), -EPERM);
	ck_assert_int_eq(budget_remove(opened_by_root, cgroup), -EPERM);
	ck_assert_int_eq(call(opened_by_root, CUMOOR_IOC_BUDGET_NEXT, &next), -EPERM);
}
END_TEST

START_TEST(a_budget_needs_a_live_cgroup)
{
	int removed = cgroup_make("job");

	cgroup_remove("job");
	ck_assert_int_eq(budget_set(client.fd, removed, MIB), -ENOENT);
	ck_assert_int_eq(budget_set(client.fd, -1, MIB), -EBADF);
	ck_assert_int_eq(budget_set(client.fd, open("/sys", O_RDONLY), MIB), -EBADF);
	ck_assert_int_eq(budget_set(client.fd, open("/sys/fs/cgroup/cgroup.procs", O_RDONLY), MIB),
			 -EBADF);
}
END_TEST

START_TEST(a_budget_binds_root_too)
{
	budget_on_new("job", 2 * MIB);
	cgroup_enter("job");
	ck_assert_int_eq(pin_new(MIB), 0);
	ck_assert_int_eq(charge(client.fd, MIB), 0);
	ck_assert_int_eq(pin_new(PAGE), -EDQUOT);
	ck_assert_int_eq(charge(client.fd, PAGE), -EDQUOT);
	assert_limit(client.fd, CUMOOR_LIMIT_BUDGET, 2 * MIB, 2 * MIB);
}
END_TEST

START_TEST(a_budget_is_shared_by_its_subtree_and_replaces_memlock)
{
	budget_on_new("job", 4 * MIB);
	cgroup_make("job/step");
	cgroup_make("job/other");
	peer_start(other_user_pins_3_mib_in_a_step);
	cgroup_enter("job/other");
	become(USER, 0);

	ck_assert_int_eq(pin_new(2 * MIB), -EDQUOT);
	ck_assert_int_eq(pin_new(MIB), 0);
	assert_limit(client.fd, CUMOOR_LIMIT_BUDGET, 4 * MIB, 4 * MIB);
	assert_limit(device_open(), CUMOOR_LIMIT_BUDGET, 4 * MIB, 4 * MIB);
}
END_TEST

START_TEST(what_a_budget_covers_does_not_count_against_memlock)
{
	pid_t peer;

	budget_on_new("job", 4 * MIB);
	peer = peer_start(user_pins_3_mib_in_the_job);
	become(USER, MIB);
	ck_assert_int_eq(pin_new(MIB), 0);
	ck_assert_int_eq(pin_new(PAGE), -EPERM);
	peer_kill(peer);
}
END_TEST

START_TEST(every_ancestors_budget_applies)
{
	int job = budget_on_new("job", 2 * MIB);

	budget_on_new("job/step", 3 * MIB);
	cgroup_enter("job/step");
	ck_assert_int_eq(pin_new(3 * MIB), -EDQUOT);
	assert_limit(client.fd, CUMOOR_LIMIT_BUDGET, 2 * MIB, 0);

	ck_assert_int_eq(budget_set(client.fd, job, 8 * MIB), 0);
	ck_assert_int_eq(pin_new(3 * MIB), 0);
	ck_assert_int_eq(pin_new(PAGE), -EDQUOT);
	assert_limit(client.fd, CUMOOR_LIMIT_BUDGET, 3 * MIB, 3 * MIB);
}
END_TEST

START_TEST(a_late_budget_counts_earlier_pins_and_can_be_removed)
{
	int id, job = cgroup_make("job");

	cgroup_enter("job");
	id = must_pin(memory(2 * MIB), 2 * MIB);
	ck_assert_int_eq(budget_set(client.fd, job, MIB), 0);
	ck_assert_uint_eq(client.states[id], CUMOOR_STATE_LIVE);
	assert_limit(client.fd, CUMOOR_LIMIT_BUDGET, MIB, 2 * MIB);
	ck_assert_int_eq(pin_new(PAGE), -EDQUOT);

	ck_assert_int_eq(budget_remove(client.fd, job), 0);
	ck_assert_int_eq(pin_new(PAGE), 0);
	ck_assert_int_eq(budget_remove(client.fd, job), -ENOENT);
}
END_TEST

START_TEST(a_client_moves_only_to_where_all_of_it_fits)
{
	budget_on_new("first", 4 * MIB);
	budget_on_new("small", 2 * MIB);
	budget_on_new("large", 4 * MIB);
	cgroup_enter("first");
	ck_assert_int_eq(pin_new(2 * MIB), 0);

	cgroup_enter("small");
	ck_assert_int_eq(pin_new(PAGE), -EDQUOT);
	ck_assert_str_eq(client_text("cgroup"), "/test/first");

	cgroup_enter("large");
	ck_assert_int_eq(pin_new(MIB), 0);
	ck_assert_str_eq(client_text("cgroup"), "/test/large");
	assert_limit(client.fd, CUMOOR_LIMIT_BUDGET, 4 * MIB, 3 * MIB);
}
END_TEST

START_TEST(budgets_are_listed_by_cgroup)
{
	struct cumoor_ioc_budget_next next = { 0 };
	int first = cgroup_make("first"), second = budget_on_new("second", 0);

	ck_assert_int_eq(budget_set(client.fd, first, 5 * MIB), 0);
	cgroup_enter("first");
	ck_assert_int_eq(pin_new(MIB), 0);

	assert_next(&next, first, "/test/first");
	ck_assert_uint_eq(next.limit_bytes, 5 * MIB);
	ck_assert_uint_eq(next.used_bytes, MIB);
	assert_next(&next, second, "/test/second");
	ck_assert_uint_eq(next.limit_bytes, 0);
	ck_assert_uint_eq(next.used_bytes, 0);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_BUDGET_NEXT, &next), -ENOENT);
}
END_TEST

START_TEST(a_budget_lapses_with_its_cgroup)
{
	struct cumoor_ioc_budget_next next = { 0 };

	budget_on_new("job", MIB);
	cgroup_enter("job");
	ck_assert_int_eq(pin_new(MIB), 0);
	cgroup_enter(".");
	cgroup_remove("job");
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_BUDGET_NEXT, &next), -ENOENT);
	ck_assert_str_eq(client_text("cgroup"), "/test/job");

	cgroup_make("job");
	cgroup_enter("job");
	ck_assert_int_eq(pin_new(MIB), 0);
}
END_TEST

void budget_tests(struct cases *cases)
{
	add_for_root(cases, only_an_admin_manages_budgets);
	add_for_root(cases, a_budget_needs_a_live_cgroup);
	add_for_root(cases, a_budget_binds_root_too);
	add_for_root(cases, a_budget_is_shared_by_its_subtree_and_replaces_memlock);
	add_for_root(cases, what_a_budget_covers_does_not_count_against_memlock);
	add_for_root(cases, every_ancestors_budget_applies);
	add_for_root(cases, a_late_budget_counts_earlier_pins_and_can_be_removed);
	add_for_root(cases, a_client_moves_only_to_where_all_of_it_fits);
	add_for_root(cases, budgets_are_listed_by_cgroup);
	add_for_root(cases, a_budget_lapses_with_its_cgroup);
}
