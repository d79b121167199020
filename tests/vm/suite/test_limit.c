// SPDX-License-Identifier: MIT
/* RLIMIT_MEMLOCK, charges, and the bounds on what one user can make the kernel keep. */
#include <sched.h>
#include <sys/sysinfo.h>

#include "support.h"

#define PARAMETERS "/sys/module/cumoor/parameters/"

static void user_pins_3_mib(void)
{
	become(USER, 4 * MIB);
	must_pin(memory(3 * MIB), 3 * MIB);
}

static void other_user_pins_4_mib(void)
{
	become(OTHER_USER, 4 * MIB);
	must_pin(memory(4 * MIB), 4 * MIB);
}

static void user_runs_out_of_clients(void)
{
	struct client second;

	become(USER, USER_MEMLOCK);
	second = client_new();
	ck_assert_int_eq(attach(device_open()), -ENOSPC);
	client_close(&second);
	client_new();
}

static void user_runs_out_of_pins(void)
{
	struct client second;
	char *page;

	become(USER, USER_MEMLOCK);
	second = client_new();
	page = memory(PAGE);
	must_pin(page, PAGE);
	ck_assert_int_eq(pin(second.fd, page, PAGE), 0);
	ck_assert_int_eq(pin(second.fd, page, PAGE), -ENOSPC);
	ck_assert_int_eq(charge(second.fd, PAGE), 0);
	ck_assert_int_eq(unpin(client.fd, 0), 0);
	ck_assert_int_eq(pin(second.fd, page, PAGE), 1);
}

static void user_runs_out_of_cards(void)
{
	struct client second;

	become(USER, USER_MEMLOCK);
	second = client_new();
	ck_assert_int_eq(card_join(second.fd, "a", 1), 1);
	ck_assert_int_eq(card_join(client.fd, "a", 1), 1);
	ck_assert_int_eq(card_join(client.fd, "b", 1), -ENOSPC);
	ck_assert_int_eq(card_join(client.fd, "a", 1), 1);
	client_close(&second);
	ck_assert_int_eq(card_join(client.fd, "b", 1), 2);
}

static void with_bound_of_two(const char *parameter, void (*body)(void))
{
	char before[PAGE];

	ck_assert_int_gt(read_text(parameter, before), 0);
	ck_assert_int_eq(write_text(parameter, "2"), 0);
	in_child(body);
	ck_assert_int_eq(write_text(parameter, before), 0);
}

START_TEST(memlock_bounds_a_user_to_the_page)
{
	char *pages = memory(MIB);

	become(USER, 16 * PAGE);
	ck_assert_int_eq(pin(client.fd, pages, 16 * PAGE + 1), -EPERM);
	must_pin(pages, 16 * PAGE);
	assert_limit(client.fd, CUMOOR_LIMIT_MEMLOCK, 16 * PAGE, 16 * PAGE);
	ck_assert_int_eq(pin(client.fd, pages, 1), -EPERM);
	ck_assert_int_eq(unpin(client.fd, 0), 0);
	must_pin(pages, 1);
}
END_TEST

START_TEST(memlock_spans_a_users_processes_and_no_others)
{
	pid_t sibling = peer_start(user_pins_3_mib);
	char *pages = memory(2 * MIB);

	peer_start(other_user_pins_4_mib);
	become(USER, 4 * MIB);
	assert_limit(client.fd, CUMOOR_LIMIT_MEMLOCK, 4 * MIB, 3 * MIB);
	assert_limit(device_open(), CUMOOR_LIMIT_MEMLOCK, 4 * MIB, 3 * MIB);
	ck_assert_int_eq(pin(client.fd, pages, 2 * MIB), -EPERM);
	must_pin(pages, MIB);
	peer_kill(sibling);
	must_pin(pages, 2 * MIB);
}
END_TEST

START_TEST(cap_ipc_lock_lifts_memlock)
{
	set_memlock(0);
	must_pin(memory(MIB), MIB);
}
END_TEST

START_TEST(capabilities_in_a_user_namespace_lift_nothing)
{
	int cgroup = cgroup_make("job");

	become(USER, 0);
	ck_assert_int_eq(unshare(CLONE_NEWUSER), 0);
	ck_assert_int_eq(pin(client.fd, memory(PAGE), PAGE), -EPERM);
	ck_assert_int_eq(budget_set(client.fd, cgroup, MIB), -EPERM);
}
END_TEST

static void user_makes_a_namespace(void)
{
	become(USER, 0);
	ck_assert_int_eq(unshare(CLONE_NEWUSER), 0);
}

/* As in a rootless container, whose maker has been given more ids. */
static void user_enters_a_namespace_as_another_id(void)
{
	char path[32];
	pid_t owner = peer_start(user_makes_a_namespace);

	snprintf(path, sizeof(path), "/proc/%d/uid_map", owner);
	ck_assert_int_eq(write_text(path, "7 100000 1"), 0);
	snprintf(path, sizeof(path), "/proc/%d/ns/user", owner);
	set_memlock(4 * MIB);
	ck_assert_int_eq(setns(open(path, O_RDONLY | O_CLOEXEC), CLONE_NEWUSER), 0);
	peer_kill(owner);
	ck_assert_int_eq(setresuid(7, 7, 7), 0);
}

START_TEST(a_users_subordinate_ids_share_that_users_limits)
{
	peer_start(user_pins_3_mib);
	user_enters_a_namespace_as_another_id();
	client = client_new();
	assert_limit(client.fd, CUMOOR_LIMIT_MEMLOCK, 4 * MIB, 3 * MIB);
	ck_assert_int_eq(charge(client.fd, 2 * MIB), -EPERM);
}
END_TEST

START_TEST(no_user_holds_more_than_the_machine_has)
{
	struct sysinfo machine;
	uint64_t total;

	ck_assert_int_eq(sysinfo(&machine), 0);
	total = (uint64_t)machine.totalram * machine.mem_unit;
	become(USER, UINT64_MAX);
	ck_assert_int_eq(charge(client.fd, total), 0);
	assert_limit(client.fd, CUMOOR_LIMIT_MACHINE, total, total);
	ck_assert_int_eq(pin(client.fd, memory(PAGE), PAGE), -ENOMEM);
	ck_assert_int_eq(charge(client.fd, -PAGE), -ENOMEM);
}
END_TEST

START_TEST(charges_and_pins_share_a_limit)
{
	char *pages = memory(MIB);

	become(USER, 2 * MIB);
	must_pin(pages, MIB);
	ck_assert_int_eq(charge(client.fd, MIB + PAGE), -EPERM);
	ck_assert_int_eq(charge(client.fd, MIB), 0);
	ck_assert_int_eq(pin(client.fd, pages, PAGE), -EPERM);
	ck_assert_int_eq(uncharge(client.fd, PAGE), 0);
	must_pin(pages, PAGE);
}
END_TEST

START_TEST(only_what_was_charged_can_be_uncharged)
{
	must_pin(memory(MIB), MIB);
	ck_assert_int_eq(charge(client.fd, 2 * PAGE), 0);
	ck_assert_uint_eq(client_number("charged_bytes"), 2 * PAGE);

	ck_assert_int_eq(uncharge(client.fd, 3 * PAGE), -ERANGE);
	ck_assert_int_eq(uncharge(client_new().fd, PAGE), -ERANGE);
	ck_assert_int_eq(uncharge(client.fd, 2 * PAGE), 0);
	ck_assert_uint_eq(client_number("charged_bytes"), 0);
}
END_TEST

/* RDMA checks VmPin against memlock, and mlock() checks VmLck. */
START_TEST(pins_and_charges_use_up_nobody_elses_allowance)
{
	must_pin(memory(MIB), MIB);
	ck_assert_int_eq(charge(client.fd, MIB), 0);
	ck_assert_uint_eq(proc_bytes("/proc/self/status", "VmPin:"), 0);
	ck_assert_uint_eq(proc_bytes("/proc/self/status", "VmLck:"), 0);
}
END_TEST

START_TEST(a_client_has_a_bounded_number_of_pins)
{
	char *page = memory(PAGE);
	int count = 0, id;

	while ((id = pin(client.fd, page, PAGE)) == count)
		count++;
	ck_assert_int_eq(id, -ENOSPC);
	ck_assert_int_eq(count, CUMOOR_MAX_PINS);
	ck_assert_int_eq(munmap(page, PAGE), 0);
	ck_assert_uint_eq(client.states[CUMOOR_MAX_PINS - 1], CUMOOR_STATE_STALE);
}
END_TEST

START_TEST(a_user_has_a_bounded_number_of_clients)
{
	with_bound_of_two(PARAMETERS "max_user_clients", user_runs_out_of_clients);
}
END_TEST

START_TEST(a_user_has_a_bounded_number_of_pins)
{
	with_bound_of_two(PARAMETERS "max_user_pins", user_runs_out_of_pins);
}
END_TEST

START_TEST(a_user_has_a_bounded_number_of_cards)
{
	ck_assert_int_eq(card_join(client.fd, "another user's", 1), 1);
	with_bound_of_two(PARAMETERS "max_user_cards", user_runs_out_of_cards);
}
END_TEST

void limit_tests(struct cases *cases)
{
	add_for_root(cases, memlock_bounds_a_user_to_the_page);
	add_for_root(cases, memlock_spans_a_users_processes_and_no_others);
	add_for_root(cases, cap_ipc_lock_lifts_memlock);
	add_for_root(cases, capabilities_in_a_user_namespace_lift_nothing);
	add_for_root(cases, a_users_subordinate_ids_share_that_users_limits);
	add_for_root(cases, no_user_holds_more_than_the_machine_has);
	add_for_root(cases, charges_and_pins_share_a_limit);
	add_for_all(cases, only_what_was_charged_can_be_uncharged);
	add_for_all(cases, pins_and_charges_use_up_nobody_elses_allowance);
	add_for_root(cases, a_client_has_a_bounded_number_of_pins);
	add_for_root(cases, a_user_has_a_bounded_number_of_clients);
	add_for_root(cases, a_user_has_a_bounded_number_of_pins);
	add_for_root(cases, a_user_has_a_bounded_number_of_cards);
}
