// SPDX-License-Identifier: MIT
/* A client belongs to one address space, and ends with it or with its file. */
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "support.h"

static int channel[2];

static void assert_locked_out(int fd)
{
	ck_assert_int_eq(pin(fd, memory(PAGE), PAGE), -EACCES);
	ck_assert_int_eq(unpin(fd, 0), -EACCES);
	ck_assert_int_eq(charge(fd, PAGE), -EACCES);
	ck_assert_int_eq(uncharge(fd, PAGE), -EACCES);
	ck_assert_int_eq(show_device(fd, 0), -EACCES);
	ck_assert_int_eq(call(fd, CUMOOR_IOC_LIMIT, &(struct cumoor_ioc_limit){ 0 }), -EACCES);
	ck_assert_int_eq(card_join(fd, "card", MIB), -EACCES);
	ck_assert_int_eq(card_charge(fd, 1, 1), -EACCES);
	ck_assert_int_eq(card_uncharge(fd, 1, 1), -EACCES);
	ck_assert_int_eq(card_full(fd, 1, 0), -EACCES);
	ck_assert_int_eq(take_signals(fd), -EACCES);
	ck_assert_int_eq(attach(fd), -EISCONN);
	ck_assert(map_stats(fd) == MAP_FAILED && errno == EACCES);
	ck_assert(map_states(fd) == MAP_FAILED && errno == EACCES);
}

static void try_inherited_client(void)
{
	unsigned char resident;

	ck_assert(mincore(client.stats, PAGE, &resident) && errno == ENOMEM);
	ck_assert(mincore((void *)client.states, PAGE, &resident) && errno == ENOMEM);
	assert_locked_out(client.fd);
}

static void hold_memory(void)
{
	client = client_new();
	must_pin(memory(MIB), MIB);
	ck_assert_int_eq(charge(client.fd, MIB), 0);
}

/* Send @fd through the channel or, if it is -1, receive one. */
static int pass_descriptor(int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct cmsghdr *header = (struct cmsghdr *)control;
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };

	if (fd < 0) {
		ck_assert_int_eq(recvmsg(channel[0], &message, 0), 0);
		memcpy(&fd, CMSG_DATA(header), sizeof(fd));
		return fd;
	}
	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	ck_assert_int_eq(sendmsg(channel[1], &message, 0), 0);
	return fd;
}

static void hold_and_send(void)
{
	hold_memory();
	pass_descriptor(client.fd);
}

/* The child shares the descriptor, and outlives its parent. */
static void hold_and_fork(void)
{
	pid_t child;

	hold_memory();
	child = peer_start(NULL);
	ck_assert_int_eq(write(channel[1], &child, sizeof(child)), sizeof(child));
}

static void *pin_in_thread(void *id)
{
	*(int *)id = pin(client.fd, map_private(PAGE), PAGE);
	return NULL;
}

/* True if the kill came before the call had returned. */
static bool kill_while_pinning(void)
{
	const size_t size = 256 * MIB;
	volatile bool *returned =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pid = fork();

	ck_assert_int_ge(pid, 0);
	if (!pid) {
		client = client_new();
		pin(client.fd, memory(size), size);
		*returned = true;
		for (;;)
			pause();
	}
	await(sysfs_number("pinned_bytes") == size);
	peer_kill(pid);
	return !*returned;
}

START_TEST(the_last_close_releases_everything)
{
	int copy = dup(client.fd);

	must_pin(memory(MIB), MIB);
	ck_assert_int_eq(charge(client.fd, MIB), 0);
	client_close(&client);
	ck_assert_uint_eq(client_number("pinned_bytes"), MIB);

	ck_assert_int_eq(close(copy), 0);
	ck_assert(!client_has("pid"));
	assert_nothing_pinned();
}
END_TEST

START_TEST(a_mapping_keeps_the_client)
{
	int id = must_pin(memory(MIB), MIB);

	ck_assert_int_eq(close(client.fd), 0);
	ck_assert_int_eq(munmap(client.stats, sizeof(*client.stats)), 0);
	ck_assert_uint_eq(client.states[id], CUMOOR_STATE_LIVE);
	ck_assert_int_eq(munmap((void *)client.states, STATES_SIZE), 0);
	assert_nothing_pinned();
}
END_TEST

START_TEST(a_pin_outlives_the_thread_that_made_it)
{
	pthread_t thread;
	int id = -1;

	ck_assert_int_eq(pthread_create(&thread, NULL, pin_in_thread, &id), 0);
	ck_assert_int_eq(pthread_join(thread, NULL), 0);
	ck_assert_uint_eq(client_number("pins/%d/stale", id), 0);
	ck_assert_int_eq(unpin(client.fd, id), 0);
}
END_TEST

START_TEST(a_child_cannot_use_an_inherited_client)
{
	int id = must_pin(memory(MIB), MIB);

	in_child(try_inherited_client);
	ck_assert_uint_eq(client.states[id], CUMOOR_STATE_LIVE);
	ck_assert_uint_eq(sysfs_number("pinned_bytes"), MIB);
}
END_TEST

START_TEST(a_passed_client_is_useless_and_ends_with_its_owner)
{
	pid_t owner;
	int fd;

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_DGRAM, 0, channel), 0);
	owner = peer_start(hold_and_send);
	fd = pass_descriptor(-1);
	assert_locked_out(fd);
	ck_assert_uint_eq(sysfs_number("pinned_bytes"), MIB);

	peer_kill(owner);
	await(sysfs_number("client_count") == 1);
	assert_nothing_pinned();
	assert_locked_out(fd);
	ck_assert_int_eq(close(fd), 0);
}
END_TEST

START_TEST(a_killed_owner_has_released_everything_once_it_is_reaped)
{
	pid_t owner = peer_start(hold_memory);

	ck_assert_uint_eq(sysfs_number("pinned_bytes"), MIB);
	ck_assert_uint_eq(sysfs_number("charged_bytes"), MIB);
	peer_kill(owner);
	ck_assert_uint_eq(sysfs_number("client_count"), 1);
	assert_nothing_pinned();
}
END_TEST

START_TEST(a_child_with_the_descriptor_does_not_keep_the_pins)
{
	pid_t owner, child;

	ck_assert_int_eq(pipe(channel), 0);
	owner = peer_start(hold_and_fork);
	ck_assert_int_eq(read(channel[0], &child, sizeof(child)), sizeof(child));
	peer_kill(owner);
	await(sysfs_number("client_count") == 1);
	assert_nothing_pinned();
	ck_assert_int_eq(kill(child, SIGKILL), 0);
}
END_TEST

START_TEST(exec_releases_the_pins_though_the_descriptor_stays_open)
{
	char path[64], target[64] = { 0 }, byte;
	pid_t pid;

	ck_assert_int_eq(pipe2(channel, O_CLOEXEC), 0);
	pid = fork();
	if (!pid) {
		hold_memory();
		dup2(client.fd, 100);
		execl("/bin/sleep", "sleep", "infinity", NULL);
		_exit(1);
	}
	close(channel[1]);
	ck_assert_int_eq(read(channel[0], &byte, 1), 0);
	await(sysfs_number("client_count") == 1);
	assert_nothing_pinned();

	snprintf(path, sizeof(path), "/proc/%d/fd/100", pid);
	await(readlink(path, target, sizeof(target) - 1) > 0 || errno != EACCES);
	ck_assert_str_eq(target, CUMOOR_DEVICE_PATH);
	peer_kill(pid);
}
END_TEST

START_TEST(sigkill_in_mid_pin_leaves_nothing)
{
	for (int caught = 0; caught < 3;) {
		caught += kill_while_pinning();
		assert_nothing_pinned();
	}
}
END_TEST

void owner_tests(struct cases *cases)
{
	add_for_all(cases, the_last_close_releases_everything);
	add_for_all(cases, a_mapping_keeps_the_client);
	add_for_all(cases, a_pin_outlives_the_thread_that_made_it);
	add_for_all(cases, a_child_cannot_use_an_inherited_client);
	add_for_all(cases, a_passed_client_is_useless_and_ends_with_its_owner);
	add_for_all(cases, a_killed_owner_has_released_everything_once_it_is_reaped);
	add_for_all(cases, a_child_with_the_descriptor_does_not_keep_the_pins);
	add_for_all(cases, exec_releases_the_pins_though_the_descriptor_stays_open);
	add_for_all(cases, sigkill_in_mid_pin_leaves_nothing);
}
