// SPDX-License-Identifier: MIT
/*
 * The command stays in this process's group, so terminals and launchers treat it as they would
 * have. A signal for the group reaches it directly, and must not be passed on a second time.
 * Nothing in a signal says whom else it was for. So a third process, the witness, sits in the
 * group, where nobody has a reason to single it out: what reached it too has reached the command.
 */
#include "parent.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"

#define SWEEP_MS 10 /* a scheduler signals a job's processes one by one */
#define WITNESS_MS 2000
#define RECORD_MS 10000

struct parent {
	pid_t command, witness;
	int line; /* to the witness; -1 without one */
};

void close_all_but(const int *kept, size_t count)
{
	DIR *folder = opendir("/proc/self/fd");

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		bool keep = *entry->d_name == '.' || fd == dirfd(folder);

		for (size_t i = 0; i < count; i++)
			keep |= fd == kept[i];
		if (!keep)
			close(fd);
	}
	if (folder)
		closedir(folder);
}

void erase_arguments(char **command)
{
	for (; *command; command++)
		memset(*command, 0, strlen(*command));
}

static sigset_t only(int number)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, number);
	return set;
}

static bool is_readable_within(int fd, int ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ms) > 0;
}

/* All its signals are blocked. Asked about one, it says whether the same sender's is pending. */
static void bear_witness(int line, char **command)
{
	siginfo_t asked, own;

	memset(program_invocation_name, 0, *command - program_invocation_name);
	prctl(PR_SET_NAME, "signal-witness", 0, 0, 0);
	close_all_but(&line, 1);
	while (recv(line, &asked, sizeof(asked), 0) == sizeof(asked)) {
		sigset_t set = only(asked.si_signo);
		bool seen = sigtimedwait(&set, &own, &(struct timespec){ 0 }) > 0 &&
			    own.si_pid == asked.si_pid;

		send(line, &seen, sizeof(seen), MSG_NOSIGNAL);
	}
	_exit(0);
}

static void witness_start(struct parent *parent, char **command)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
		return;
	parent->witness = fork();
	if (!parent->witness)
		bear_witness(ends[1], command);
	close(ends[1]);
	parent->line = ends[0];
}

/* Without it a signal may come twice, but none is lost. */
static void witness_end(struct parent *parent)
{
	if (parent->witness > 0 && !kill(parent->witness, SIGKILL))
		waitpid(parent->witness, NULL, 0);
	close(parent->line);
	parent->witness = parent->line = -1;
}

static bool is_witnessed(struct parent *parent, const siginfo_t *info)
{
	bool seen = false;

	poll(NULL, 0, SWEEP_MS);
	if (send(parent->line, info, sizeof(*info), MSG_NOSIGNAL) < 0 ||
	    !is_readable_within(parent->line, WITNESS_MS) ||
	    recv(parent->line, &seen, sizeof(seen), 0) <= 0)
		witness_end(parent);
	return seen;
}

static void pass_on(struct parent *parent, const siginfo_t *info)
{
	/* The witness may have been stopped with the group, and could not answer. */
	if (info->si_signo == SIGCONT && parent->witness > 0)
		kill(parent->witness, SIGCONT);
	if (is_witnessed(parent, info) && getpgid(parent->command) == getpgrp() &&
	    info->si_signo != SIGCONT)
		return;
	if (info->si_pid != parent->command)
		kill(parent->command, info->si_signo);
}

/* Stop or die of it. The first process of a container cannot. */
static void suffer(int number)
{
	sigset_t set = only(number);

	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

/*
 * Returns the command's status. This process stops with it only if it was told to stop too, since
 * only then will somebody wake it. As a container's first process, it also reaps orphans.
 */
static int attend(struct parent *parent, const sigset_t *all)
{
	bool told_to_stop = false;
	int status, stopped_by = 0;
	siginfo_t info;
	pid_t pid;

	for (;;) {
		int number = sigwaitinfo(all, &info);
		sigset_t pending;

		if (number > 0 && number != SIGCHLD)
			pass_on(parent, &info);
		told_to_stop |= number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
		told_to_stop &= number != SIGCONT;
		while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
			bool ended = WIFEXITED(status) || WIFSIGNALED(status);

			if (pid == parent->command && ended)
				return status;
			if (pid == parent->command)
				stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
			if (pid == parent->witness && ended)
				parent->witness = -1;
		}
		sigpending(&pending);
		if (told_to_stop && stopped_by && !sigismember(&pending, SIGCONT)) {
			suffer(stopped_by);
			told_to_stop = false;
		}
	}
}

static void stand_in(pid_t child, int done, const sigset_t *all, char **command)
{
	struct parent parent = { .command = child, .witness = -1, .line = -1 };
	int status;

	erase_arguments(command);
	/* A container's programs reach its log through the descriptors of its first process. */
	if (getpid() != 1)
		close_all_but(&done, 1);
	witness_start(&parent, command);
	status = attend(&parent, all);
	witness_end(&parent);
	is_readable_within(done, RECORD_MS);
	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0); /* its core would replace the command's */
	suffer(WTERMSIG(status));
	_exit(128 + WTERMSIG(status));
}

int parent_stay(char **command)
{
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t self = getpid(), child;
	sigset_t all, blocked;
	int done[2];

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &blocked);
	child = pipe2(done, O_CLOEXEC) ? -1 : fork();
	if (child < 0)
		die("cannot start %s: %s", *command, strerror(errno));
	close(done[!!child]);
	if (child)
		stand_in(child, done[0], &all, command);
	/* SIGKILL cannot be passed on. */
	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	if (getppid() != self)
		raise(SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	return done[1];
}
