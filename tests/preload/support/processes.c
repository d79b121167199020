// SPDX-License-Identifier: MIT
#include "preload/support/processes.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MAX_PATHS 8

const char *built(const char *path)
{
	static char paths[MAX_PATHS][PATH_MAX];
	static int count;
	char *whole;

	ck_assert_int_lt(count, MAX_PATHS);
	whole = paths[count++];
	ck_assert_int_gt(readlink("/proc/self/exe", whole, PATH_MAX / 2), 0);
	snprintf(strrchr(whole, '/'), PATH_MAX / 2, "/%s", path);
	return whole;
}

const char *run_program(const char *const *argv)
{
	posix_spawn_file_actions_t actions;
	int status;
	pid_t pid;

	enter_scratch();
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "output",
					 O_WRONLY | O_CREAT | O_TRUNC, 0600);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	OK(posix_spawn(&pid, argv[0], &actions, NULL, (char **)argv, environ));
	posix_spawn_file_actions_destroy(&actions);
	ck_assert_int_eq(waitpid(pid, &status, 0), pid);
	ck_assert_msg(!status, "%s ended with status %#x: %.900s", argv[0], status,
		      read_text("output"));
	return read_text("output");
}

void capture_errors(void)
{
	enter_scratch();
	ck_assert(freopen("errors", "w", stderr));
	setbuf(stderr, NULL);
}

int suspend_self(uint64_t patience_ns)
{
	return cumoor_processes_suspend(&(int){ getpid() }, 1, patience_ns, NULL);
}

int resume_self(void)
{
	return cumoor_processes_resume(&(int){ getpid() }, 1, 0, NULL);
}

int count_occurrences(const char *text, const char *words)
{
	int count = 0;

	for (; (text = strstr(text, words)); text++)
		count++;
	return count;
}

struct peer peer_start(void (*fn)(int link))
{
	int ends[2];
	pid_t pid;

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	pid = fork();
	ck_assert_int_ge(pid, 0);
	close(ends[!pid]);
	if (pid)
		return (struct peer){ pid, ends[1] };
	fn(ends[0]);
	exit(0);
}

void peer_finish(struct peer peer)
{
	int status;

	ck_assert_int_eq(waitpid(peer.pid, &status, 0), peer.pid);
	if (status)
		exit(1); /* a message from here would hide the peer's own */
}

void peer_kill(struct peer peer)
{
	OK(kill(peer.pid, SIGKILL));
	ck_assert_int_eq(waitpid(peer.pid, NULL, 0), peer.pid);
}

void tell(int link, const void *message, size_t size)
{
	if (send(link, message, size, MSG_NOSIGNAL) != (ssize_t)size)
		exit(1);
}

/* If the other side has gone, it has said why. */
void hear(int link, void *message, size_t size)
{
	if (recv(link, message, size, 0) != (ssize_t)size)
		exit(1);
}

void pass_turn(int link)
{
	tell(link, "", 1);
}

void await_turn(int link)
{
	hear(link, &(char){ 0 }, 1);
}
