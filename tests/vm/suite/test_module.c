// SPDX-License-Identifier: MIT
/* Loading and unloading. Each test leaves the module loaded. */
#include "support.h"

START_TEST(it_stays_while_it_is_open_or_mapped)
{
	int plain = device_open();

	must_pin(memory(MIB), MIB);
	ck_assert_int_eq(module_unload(), -EWOULDBLOCK);
	close(plain);
	close(client.fd);
	ck_assert_int_eq(module_unload(), -EWOULDBLOCK);
	ck_assert_uint_eq(sysfs_number("pinned_bytes"), MIB);

	plain = device_open();
	munmap((void *)client.states, STATES_SIZE);
	munmap(client.stats, sizeof(*client.stats));
	ck_assert_int_eq(module_unload(), -EWOULDBLOCK);
	close(plain);
	ck_assert_int_eq(module_unload(), 0);
	ck_assert_int_eq(module_load(), 0);
}
END_TEST

START_TEST(it_stays_until_the_last_budget_has_gone)
{
	int ends = cgroup_make("ends"), lifted = cgroup_make("lifted");

	ck_assert_int_eq(budget_set(client.fd, ends, MIB), 0);
	ck_assert_int_eq(budget_set(client.fd, ends, 2 * MIB), 0);
	ck_assert_int_eq(budget_set(client.fd, lifted, MIB), 0);
	ck_assert_int_eq(budget_remove(client.fd, lifted), 0);
	client_close(&client);
	ck_assert_int_eq(module_unload(), -EWOULDBLOCK);

	/* Nothing calls the module from here on, so it has to notice for itself. */
	cgroup_remove("ends");
	await(!module_unload());
	ck_assert_int_eq(module_load(), 0);
}
END_TEST

START_TEST(it_stays_until_a_records_cgroup_has_gone)
{
	struct cumoor_ioc_record record = { .cgroup_fd = cgroup_make("job") };

	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_RECORD, &record), 0);
	client_close(&client);
	ck_assert_int_eq(module_unload(), -EWOULDBLOCK);
	cgroup_remove("job");
	await(!module_unload());
	ck_assert_int_eq(module_load(), 0);
}
END_TEST

START_TEST(a_hundred_cycles_leave_no_pin)
{
	int cgroup = cgroup_make("job");
	char *pages = memory(MIB);

	for (int i = 0; i < 100; i++) {
		ck_assert_int_eq(budget_set(client.fd, cgroup, MIB), 0);
		must_pin(pages, MIB);
		ck_assert_int_eq(budget_remove(client.fd, cgroup), 0);
		client_close(&client);

		ck_assert_int_eq(module_unload(), 0);
		ck_assert(!sysfs_exists("clients"));
		ck_assert_int_eq(module_load(), 0);
		client = client_new();
	}
	assert_nothing_pinned();
}
END_TEST

void module_tests(struct cases *cases)
{
	add_for_root(cases, it_stays_while_it_is_open_or_mapped);
	add_for_root(cases, it_stays_until_the_last_budget_has_gone);
	add_for_root(cases, it_stays_until_a_records_cgroup_has_gone);
	add_for_root(cases, a_hundred_cycles_leave_no_pin);
}
