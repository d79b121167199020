// SPDX-License-Identifier: MIT
/* The signal that a card is full. */
#include <poll.h>
#include <time.h>

#include "support.h"

#define CARD "0000:81:00.0"

/* Another client, whose second card is @name. */
static int neighbour(const char *name, uint64_t bytes)
{
	int fd = client_new().fd;

	ck_assert_int_eq(card_join(fd, "unused", MIB), 1);
	ck_assert_int_eq(card_join(fd, name, MIB), 2);
	if (bytes)
		ck_assert_int_eq(card_charge(fd, 2, bytes), 0);
	return fd;
}

static int listener(const char *name, uint64_t bytes)
{
	int fd = neighbour(name, bytes);

	ck_assert_int_eq(take_signals(fd), 0);
	return fd;
}

static int send_full(uint32_t flags)
{
	return card_full(client.fd, card_join(client.fd, CARD, MIB), flags);
}

static int polled(int fd, int timeout_ms)
{
	struct pollfd wanted = { fd, POLLIN, 0 };

	ck_assert_int_ge(poll(&wanted, 1, timeout_ms), 0);
	return wanted.revents;
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

START_TEST(only_listeners_that_hold_memory_on_the_card_are_signalled)
{
	int spared[] = { neighbour(CARD, 1), listener(CARD, 0), listener(CARD "/slice", 1) };

	ck_assert_int_eq(card_charge(client.fd, card_join(client.fd, CARD, MIB), 1), 0);
	ck_assert_int_eq(take_signals(client.fd), 0);
	ck_assert_int_eq(send_full(0), 0);
	for (size_t i = 0; i < ARRAY_SIZE(spared); i++)
		ck_assert_int_eq(polled(spared[i], 0), 0);
	ck_assert_int_eq(polled(client.fd, 0), 0);
	ck_assert_int_eq(polled(device_open(), 0), POLLERR);
}
END_TEST

static void other_user_waits_for_an_answer(void)
{
	become(OTHER_USER, 0);
	ck_assert_int_eq(send_full(0), -EINPROGRESS);
}

START_TEST(another_users_signal_is_taken_once_and_then_answered)
{
	int fd = listener(CARD, 1);

	in_child(other_user_waits_for_an_answer);
	ck_assert_int_eq(polled(fd, -1), POLLIN);
	ck_assert_int_eq(take_signals(fd), 1 << 1);
	send_full(0);
	ck_assert_int_eq(polled(fd, 0), 0);
	ck_assert_int_eq(take_signals(fd), 0);
}
END_TEST

/* A slow machine only makes these times longer. */
START_TEST(a_listener_rests_between_signals_and_a_silent_one_is_given_up)
{
	int fd = listener(CARD, 1);
	long start;

	ck_assert_int_eq(send_full(0), -EINPROGRESS);
	take_signals(fd);
	start = now_ms();
	take_signals(fd);
	await(send_full(0) == -EINPROGRESS);
	ck_assert_int_ge(now_ms() - start, CUMOOR_SIGNAL_REST_MS / 2);
	await(send_full(0) == 0);
	ck_assert_int_ge(now_ms() - start, CUMOOR_SIGNAL_PATIENCE_MS / 2);
	ck_assert_int_eq(send_full(0), 0);
	ck_assert_int_eq(polled(fd, 0), POLLIN);
}
END_TEST

START_TEST(a_full_budget_signals_only_those_under_it)
{
	int outsider = listener(CARD, 1), sibling;

	ck_assert_int_eq(send_full(CUMOOR_FULL_BUDGET), 0);
	ck_assert_int_eq(card_budget_set(client.fd, cgroup_make("job"), CARD, 1, 500000), 0);
	cgroup_enter("job");
	sibling = listener(CARD, 1);
	client = client_new();
	ck_assert_int_eq(send_full(CUMOOR_FULL_BUDGET), -EINPROGRESS);
	ck_assert_int_eq(polled(sibling, 0), POLLIN);
	ck_assert_int_eq(polled(outsider, 0), 0);
}
END_TEST

void signal_tests(struct cases *cases)
{
	add_for_all(cases, only_listeners_that_hold_memory_on_the_card_are_signalled);
	add_for_root(cases, another_users_signal_is_taken_once_and_then_answered);
	add_for_root(cases, a_listener_rests_between_signals_and_a_silent_one_is_given_up);
	add_for_root(cases, a_full_budget_signals_only_those_under_it);
}
