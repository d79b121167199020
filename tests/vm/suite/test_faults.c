// SPDX-License-Identifier: MIT
/* Fail each allocation and user copy of a call in turn. It needs CONFIG_FAULT_INJECTION. */
#include "support.h"

static int target_fd;
static char *target_pages;

/* Run @attempt with its first fault point failing, then its second, until there is none left. */
static void fail_each(int (*attempt)(void), void (*check)(bool succeeded))
{
	int control = open("/proc/thread-self/fail-nth", O_RDWR), failures = 0;
	bool injected = true;

	ck_assert_int_ge(control, 0);
	for (int nth = 1; injected; nth++) {
		char text[16];
		int err, length = snprintf(text, sizeof(text), "%d", nth);
		ssize_t armed = write(control, text, length), left;

		err = attempt();

		/* Reading the count can be the fault that was left, and so can clearing it. */
		left = pread(control, text, sizeof(text), 0);
		injected = left > 0 && text[0] == '0';
		await(write(control, "0", 1) == 1);

		ck_assert_int_eq(armed, length);
		ck_assert_msg(err >= 0 || (injected && (err == -ENOMEM || err == -EFAULT)),
			      "fault %d gave error %d", nth, err);
		failures += err < 0;
		check(err >= 0);
	}
	ck_assert_int_gt(failures, 1);
}

static int try_attach(void)
{
	return (int)attach(target_fd);
}

static void check_attach(bool succeeded)
{
	ck_assert_uint_eq(sysfs_number("client_count"), 1 + succeeded);
	close(target_fd);
	target_fd = device_open();
}

static int try_pin(void)
{
	return pin(client.fd, target_pages, 16 * PAGE);
}

static void check_pin(bool succeeded)
{
	ck_assert_int_eq(client_has("pins/0"), succeeded);
	ck_assert_int_eq(unpin(client.fd, 0), succeeded ? 0 : -ENOENT);
	ck_assert_uint_eq(client.states[0], CUMOOR_STATE_FREE);
	assert_nothing_pinned();
	ck_assert_int_eq(madvise(target_pages, 16 * PAGE, MADV_DONTNEED), 0);
}

static int try_show_device(void)
{
	return show_device(client.fd, 0);
}

static void check_show_device(bool succeeded)
{
	ck_assert_int_eq(client_has("devices/0"), succeeded);
	ck_assert_int_eq(client_has("devices/0/blocks/7/age_ms"), succeeded);
	if (succeeded) {
		client_close(&client);
		client = client_new();
	}
}

static int try_budget(void)
{
	return budget_set(client.fd, target_fd, MIB);
}

static void check_budget(bool succeeded)
{
	ck_assert_int_eq(budget_remove(client.fd, target_fd), succeeded ? 0 : -ENOENT);
}

static int try_join(void)
{
	return card_join(client.fd, "card", MIB);
}

/* Only a fault in the last copy leaves the card joined. */
static void check_join(bool succeeded)
{
	bool joined = client_has("cards/1/name");

	ck_assert(joined || !succeeded);
	ck_assert_int_eq(card_charge(client.fd, 1, 1), joined ? 0 : -EINVAL);
	client_close(&client);
	client = client_new();
}

static int try_card_budget(void)
{
	return card_budget_set(client.fd, target_fd, CUMOOR_EACH_CARD, MIB, 1);
}

static void check_card_budget(bool succeeded)
{
	ck_assert_int_eq(card_budget_remove(client.fd, target_fd, CUMOOR_EACH_CARD),
			 succeeded ? 0 : -ENOENT);
}

static int try_record(void)
{
	struct cumoor_ioc_record record = { .cgroup_fd = target_fd };

	return call(client.fd, CUMOOR_IOC_RECORD, &record);
}

/* Whatever became of the first call, the next has a record. The next attempt needs a new cgroup. */
static void check_record(bool succeeded)
{
	(void)succeeded;
	ck_assert_int_eq(try_record(), 0);
	close(target_fd);
	cgroup_remove("job");
	target_fd = cgroup_make("job");
}

/* The calls that only copy, or allocate no more than a copy. */
static int try_the_rest(void)
{
	struct cumoor_ioc_card_limit card = { .name = "card", .size_bytes = MIB };
	struct cumoor_ioc_budget_next next = { 0 };
	struct cumoor_ioc_limit limit;
	int fd = client.fd, err = call(fd, CUMOOR_IOC_CARD_LIMIT, &card);

	err = err ?: call(fd, CUMOOR_IOC_LIMIT, &limit);
	err = err ?: call(fd, CUMOOR_IOC_BUDGET_NEXT, &next);
	err = err ?: card_full(fd, 1, 0);
	err = err ?: (int)take_signals(fd);
	return err ?: card_charge(fd, 1, PAGE);
}

static void check_the_rest(bool succeeded)
{
	ck_assert_int_eq(card_uncharge(client.fd, 1, PAGE), succeeded ? 0 : -ERANGE);
}

START_TEST(setting_a_cards_budget)
{
	target_fd = cgroup_make("job");
	fail_each(try_card_budget, check_card_budget);
}
END_TEST

START_TEST(beginning_a_record)
{
	target_fd = cgroup_make("job");
	fail_each(try_record, check_record);
}
END_TEST

START_TEST(asking_signalling_and_charging)
{
	ck_assert_int_eq(budget_set(client.fd, cgroup_make("job"), MIB), 0);
	ck_assert_int_eq(card_join(client.fd, "card", MIB), 1);
	fail_each(try_the_rest, check_the_rest);
}
END_TEST

START_TEST(joining_a_card)
{
	fail_each(try_join, check_join);
}
END_TEST

START_TEST(attaching)
{
	target_fd = device_open();
	fail_each(try_attach, check_attach);
}
END_TEST

START_TEST(pinning)
{
	target_pages = memory(16 * PAGE);
	fail_each(try_pin, check_pin);
}
END_TEST

START_TEST(showing_a_device)
{
	fail_each(try_show_device, check_show_device);
}
END_TEST

START_TEST(setting_a_budget)
{
	target_fd = cgroup_make("job");
	fail_each(try_budget, check_budget);
}
END_TEST

void faults_tests(struct cases *cases)
{
	add_for_root(cases, attaching);
	add_for_root(cases, pinning);
	add_for_root(cases, showing_a_device);
	add_for_root(cases, joining_a_card);
	add_for_root(cases, setting_a_budget);
	add_for_root(cases, setting_a_cards_budget);
	add_for_root(cases, beginning_a_record);
	add_for_root(cases, asking_signalling_and_charging);
}
