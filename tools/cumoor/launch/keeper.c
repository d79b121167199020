// SPDX-License-Identifier: MIT
/*
 * The keeper stands beside the command: it is not its parent or its child, and is in another
 * session. So it survives a SIGKILL for the command's whole group.
 */
#include "keeper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/record.h"
#include "common/util.h"
#include "parent.h"

#define LEDGER "CUMOOR_LEDGER="

struct keeper {
	const struct cumoor_plan *plan;
	const char *id; /* of the ledger */
	pid_t pid;
	int pidfd, log;
	int done; /* closed to tell the command's parent that the record is written */
	bool summary;
	json_t *facts; /* that the log has beside the figures */
};

static int pidfd_of(pid_t pid)
{
	return (int)syscall(SYS_pidfd_open, pid, 0);
}

static void wait_for_end(int pidfd)
{
	while (poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, -1) < 0 && errno == EINTR)
		continue;
	close(pidfd);
}

/* The variable ends with it. */
static const char *ledger_id(const struct cumoor_plan *plan)
{
	const char *const *entry = plan->environment;

	while (strncmp(*entry, LEDGER, strlen(LEDGER)) != 0)
		entry++;
	return strrchr(*entry, ':') + 1;
}

static json_t *facts_of(const struct keeper *keeper, char **command)
{
	const struct cumoor_rank_info *rank = keeper->plan->rank;
	json_t *words = json_array();
	struct utsname machine;

	uname(&machine);
	for (; *command; command++)
		json_array_append_new(words, json_text(*command));
	return json_pack("{ss so si si so so so sI}", "id", keeper->id, "host",
			 json_text(machine.nodename), "uid", (int)getuid(), "pid", keeper->pid,
			 "job", *rank->job ? json_text(rank->job) : json_null(), "rank",
			 *rank->launcher ? json_integer(rank->rank) : json_null(), "command", words,
			 "start", (json_int_t)time(NULL));
}

static void close_the_rest(const struct keeper *keeper)
{
	int kept[] = { keeper->plan->ledger, keeper->pidfd, keeper->log, keeper->done,
		       keeper->done < 0 ? -1 : STDERR_FILENO };

	close_all_but(kept, ARRAY_SIZE(kept));
}

static void print_summary(FILE *out, const struct keeper *keeper,
			  const struct cumoor_record *record)
{
	const struct cumoor_rank_info *rank = keeper->plan->rank;

	fputs("cumoor: ", out);
	if (*rank->job) {
		fputs("job ", out);
		print_safely(out, rank->job);
		fputs(", ", out);
	}
	if (*rank->launcher)
		fprintf(out, "rank %d, ", rank->rank);
	fprintf(out, "%u process%s in all: ", record->processes,
		record->processes == 1 ? "" : "es");
	record_print(out, record);
	fputc('\n', out);
}

static void print_entry(FILE *out, const struct keeper *keeper, const struct cumoor_record *record)
{
	fputc('{', out);
	json_dumpf(keeper->facts, out, JSON_EMBED);
	fprintf(out, ", \"end\": %lld, \"processes\": %u, ", (long long)time(NULL),
		record->processes);
	record_print_json(out, record);
	fputs("}\n", out);
}

/* In one write, so that the lines of commands that end together are not shuffled. */
static bool emit(int fd, void (*print)(FILE *, const struct keeper *, const struct cumoor_record *),
		 const struct keeper *keeper, const struct cumoor_record *record)
{
	char *line = NULL;
	size_t length = 0;
	FILE *out = open_memstream(&line, &length);
	bool written;

	if (!out)
		return false;
	print(out, keeper, record);
	errno = ENOSPC; /* for a short write */
	written = !fclose(out) && write(fd, line, length) == (ssize_t)length;
	free(line);
	return written;
}

static bool is_of_command(const struct keeper *keeper, pid_t pid)
{
	char path[64], *entry = NULL;
	bool found = false;
	size_t room = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/environ", pid);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && getdelim(&entry, &room, '\0', file) > 0)
		found = !strncmp(entry, LEDGER, strlen(LEDGER)) && strstr(entry, keeper->id);
	free(entry);
	fclose(file);
	return found;
}

/* Wait for what the command has left running. False if there was nothing. */
static bool wait_for_leftovers(const struct keeper *keeper)
{
	DIR *folder = opendir("/proc");
	bool any = false;

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		int pidfd = pid > 0 && is_of_command(keeper, pid) ? pidfd_of(pid) : -1;

		if (pidfd < 0)
			continue;
		wait_for_end(pidfd);
		any = true;
	}
	if (folder)
		closedir(folder);
	return any;
}

static struct cumoor_record record_of(const struct keeper *keeper)
{
	struct cumoor_record record = { .struct_size = sizeof(record) };

	cumoor_plan_record(keeper->plan, &record);
	return record;
}

/* A process that is alone, and exits in good order, has said it all in its own summary. */
static bool is_news(const struct cumoor_record *record)
{
	return record->processes > 1 || record->exited < record->processes ||
	       record->device_refusals || record->pinned_refusals;
}

static void keep(const struct keeper *keeper)
{
	struct cumoor_record record, last;

	wait_for_end(keeper->pidfd);
	record = record_of(keeper);
	if (keeper->log >= 0 && !emit(keeper->log, print_entry, keeper, &record))
		complain("cannot append to the file of records: %s", strerror(errno));
	if (keeper->summary && is_news(&record))
		emit(STDERR_FILENO, print_summary, keeper, &record);
	close(STDERR_FILENO);
	flock(keeper->log, LOCK_UN);
	close(keeper->done);

	/* A daemon's workers must still find the ledger. One in mid-exec shows no variables. */
	for (int empty = 0; empty < 2; poll(NULL, 0, 50))
		empty = wait_for_leftovers(keeper) ? 0 : empty + 1;
	last = record_of(keeper);
	last.exited = record.exited;
	if (keeper->log >= 0 && memcmp(&last, &record, sizeof(last)) != 0)
		emit(keeper->log, print_entry, keeper, &last);
}

/* In a child that leaves at once, so that the command has no child that it did not start. */
static int detach(struct keeper *keeper, char **command)
{
	sigset_t all;
	pid_t pid;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();
	keeper->facts = facts_of(keeper, command);
	erase_arguments(command);
	prctl(PR_SET_NAME, "cumoor-keeper", 0, 0, 0);
	pid = fork();
	if (pid)
		return pid < 0 ? errno : 0;
	close_the_rest(keeper);
	/* It must not keep a file system busy. */
	if (!chdir("/"))
		keep(keeper);
	return 0;
}

/* Returns errno's value. A command that adopts orphans gets none, since it would be its child. */
static int spawn(struct keeper *keeper, char **command)
{
	int status = 0, adopts = 0;
	pid_t child;

	prctl(PR_GET_CHILD_SUBREAPER, &adopts, 0, 0, 0);
	if (keeper->pid == 1 || adopts)
		return ECHILD;
	keeper->pidfd = pidfd_of(keeper->pid);
	child = keeper->pidfd < 0 ? -1 : fork();
	if (child < 0)
		return errno;
	if (!child)
		_exit(detach(keeper, command));
	waitpid(child, &status, 0);
	return WEXITSTATUS(status);
}

/* Not in the place of a standard stream that is closed, or messages would end up in it. */
static int above_standard_streams(int low)
{
	int fd = low < 0 ? low : fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (fd >= 0)
		close(low);
	return fd;
}

static int log_open(const char *path)
{
	int fd = above_standard_streams(
		open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666));

	if (fd < 0)
		die("cannot append records to %s: %s", path, strerror(errno));
	/* So that a script that has killed the parent too can wait for the line with flock(1). */
	flock(fd, LOCK_SH | LOCK_NB);
	return fd;
}

void keeper_start(const struct cumoor_plan *plan, bool summary, const char *log, char **command)
{
	struct keeper keeper = {
		.plan = plan,
		.log = -1,
		.done = -1,
		.summary = summary && fcntl(STDERR_FILENO, F_GETFD) >= 0,
	};
	int err;

	if (plan->ledger < 0)
		return;
	keeper.id = ledger_id(plan);
	if (*log)
		keeper.log = log_open(log);
	if (*log || keeper.summary)
		keeper.done = above_standard_streams(parent_stay(command));
	keeper.pid = getpid();
	/* The limits hold without it, for as long as the command keeps its own descriptor. */
	err = spawn(&keeper, command);
	if (err && *log)
		complain("there will be no record: %s", strerror(err));
}
