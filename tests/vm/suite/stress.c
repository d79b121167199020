// SPDX-License-Identifier: MIT
/*
 * Usage: stress SEED STEPS [faults]
 * Threads make random calls on a few shared clients, while they also unmap the pinned memory, fork,
 * change cgroups, replace the clients and read sysfs. Every result must be one that the interface
 * allows, and at the end all must be given back. With "faults", the kernel fails allocations and
 * user copies within the module's calls. The seed fixes each thread's choices, not their timing.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"

#define THREADS 4
#define CLIENTS 3
#define ARENA_PAGES 1024
#define CGROUP "/sys/fs/cgroup/stress"

struct worker {
	pthread_t thread;
	unsigned int seed;
	int fault_switch;
};

static int clients[CLIENTS], cgroup;
static atomic_long newest_id;
static char *arena;
static long steps;
static bool faults;
static atomic_int pins, refusals, files_read, faults_seen, surprises;

static unsigned int pick(struct worker *w, unsigned int bound)
{
	return rand_r(&w->seed) % bound;
}

static void set_faults(struct worker *w, bool on)
{
	/* The write is itself subject to faults. */
	while (faults && write(w->fault_switch, on ? "1" : "0", 1) != 1)
		;
}

/* @allowed lists the errors that this call may give, up to a 0. */
static void judge(const char *what, long result, const int *allowed)
{
	if (result >= 0)
		return;
	refusals += result == -EDQUOT;
	faults_seen += result == -ENOMEM;
	if (faults && (result == -ENOMEM || result == -EFAULT))
		return;
	for (; *allowed; allowed++)
		if (result == -*allowed)
			return;
	warnx("%s: %s", what, strerror((int)-result));
	surprises++;
}

#define try_call(w, expression, ...)                                         \
	({                                                                   \
		long result;                                                 \
		set_faults(w, true);                                         \
		result = (expression);                                       \
		set_faults(w, false);                                        \
		judge(#expression, result, (const int[]){ __VA_ARGS__, 0 }); \
		result;                                                      \
	})

static int any_client(struct worker *w)
{
	return clients[pick(w, CLIENTS)];
}

static char *any_range(struct worker *w, size_t *size)
{
	unsigned int pages = 1 + pick(w, 64);

	*size = pages * PAGE;
	return arena + pick(w, ARENA_PAGES - pages) * PAGE;
}

static void do_pin(struct worker *w)
{
	size_t size;
	char *range = any_range(w, &size);

	/* EFAULT: the range is inaccessible for a moment. */
	if (try_call(w, pin_range(any_client(w), range, size, pick(w, 2), "stress"), EDQUOT,
		     EFAULT) >= 0)
		pins++;
}

static void do_unpin(struct worker *w)
{
	try_call(w, unpin(any_client(w), pick(w, 8)), ENOENT);
}

static void do_charge(struct worker *w)
{
	if (pick(w, 2))
		try_call(w, charge(any_client(w), (1 + pick(w, 16)) * PAGE), EDQUOT);
	else
		try_call(w, uncharge(any_client(w), (1 + pick(w, 16)) * PAGE), ERANGE);
}

static const char *any_card(struct worker *w)
{
	static const char *const names[] = { "a", "a/slice", "b" };

	return names[pick(w, ARRAY_SIZE(names))];
}

/* EINVAL: the client has not joined that many cards, or has just been replaced. */
static void do_card(struct worker *w)
{
	struct cumoor_ioc_card_limit limit = { .size_bytes = 16 * MIB };
	int fd = any_client(w), card = 1 + (int)pick(w, 3);

	snprintf(limit.name, sizeof(limit.name), "%s", any_card(w));
	try_call(w, call(fd, CUMOOR_IOC_CARD_LIMIT, &limit), 0);
	try_call(w, card_join(fd, any_card(w), 16 * MIB), 0);
	try_call(w, card_charge(fd, card, 1 + pick(w, MIB)), EDQUOT, EINVAL);
	try_call(w, card_uncharge(fd, card, 1 + pick(w, MIB)), ERANGE, EINVAL);
	try_call(w, card_full(fd, card, pick(w, 2)), EINPROGRESS, EINVAL);
	poll(&(struct pollfd){ any_client(w), POLLIN, 0 }, 1, 1);
	try_call(w, take_signals(any_client(w)), 0);
}

static void do_card_budget(struct worker *w)
{
	const char *card = pick(w, 2) ? any_card(w) : CUMOOR_EACH_CARD;
	struct cumoor_ioc_record record = { .cgroup_fd = cgroup };

	if (pick(w, 2))
		try_call(w, card_budget_set(any_client(w), cgroup, card, 8 * MIB, pick(w, 999999)),
			 0);
	else
		try_call(w, card_budget_remove(any_client(w), cgroup, card), ENOENT);
	try_call(w, call(any_client(w), CUMOOR_IOC_RECORD, &record), 0);
}

/* The module frees this cgroup's budgets and record by itself, while other threads read them. */
static void do_short_job(struct worker *w)
{
	struct cumoor_ioc_record record = { 0 };
	char path[64];

	snprintf(path, sizeof(path), CGROUP "/%d", gettid());
	record.cgroup_fd = mkdir(path, 0755) ? -1 : open(path, O_RDONLY | O_DIRECTORY);
	try_call(w, budget_set(any_client(w), record.cgroup_fd, MIB), 0);
	try_call(w, card_budget_set(any_client(w), record.cgroup_fd, any_card(w), MIB, 1), 0);
	try_call(w, call(any_client(w), CUMOOR_IOC_RECORD, &record), 0);
	if (close(record.cgroup_fd) || rmdir(path))
		err(1, "%s", path);
}

static void do_change_memory(struct worker *w)
{
	const int rw = PROT_READ | PROT_WRITE;
	size_t size;
	char *range = any_range(w, &size);
	bool failed;

	switch (pick(w, 3)) {
	case 0:
		failed = madvise(range, size, MADV_DONTNEED);
		break;
	case 1:
		failed = mprotect(range, size, PROT_NONE) || mprotect(range, size, rw);
		break;
	default:
		failed = mmap(range, size, rw, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
			 range;
	}
	if (failed)
		err(1, "changing the arena");
}

static void do_budget(struct worker *w)
{
	struct cumoor_ioc_budget_next next = { 0 };
	struct cumoor_ioc_limit limit;

	if (pick(w, 4))
		try_call(w, budget_set(any_client(w), cgroup, pick(w, 8) * MIB), 0);
	else
		try_call(w, budget_remove(any_client(w), cgroup), ENOENT);
	try_call(w, call(any_client(w), CUMOOR_IOC_BUDGET_NEXT, &next), ENOENT);
	try_call(w, call(any_client(w), CUMOOR_IOC_LIMIT, &limit), 0);
}

/* Add one of the directory's entries to @path, and return its type. DT_UNKNOWN if it has none. */
static int descend(struct worker *w, char path[PAGE])
{
	DIR *dir = opendir(path);
	size_t length = strlen(path);
	unsigned int seen = 0;
	int type = DT_UNKNOWN;

	if (!dir)
		return type;
	for (const struct dirent *entry; (entry = readdir(dir));) {
		if (*entry->d_name == '.' || pick(w, ++seen))
			continue;
		snprintf(path + length, PAGE - length, "/%s", entry->d_name);
		type = entry->d_type;
	}
	closedir(dir);
	return type;
}

static void do_read_sysfs(struct worker *w)
{
	static const char *const parts[] = { "", "/pins", "/cards", "/devices" };
	char path[PAGE] = CUMOOR_SYSFS_PATH "/budgets", text[PAGE];
	int type = DT_DIR;

	if (pick(w, 4))
		snprintf(path, sizeof(path), "%s/clients/%ld%s", CUMOOR_SYSFS_PATH,
			 newest_id - pick(w, CLIENTS), parts[pick(w, ARRAY_SIZE(parts))]);
	while (type == DT_DIR)
		type = descend(w, path);
	if (type != DT_REG)
		return;
	judge(path, read_text(path, text), (const int[]){ ENOENT, ENODEV, 0 });
	files_read++;
}

static void do_show_device(struct worker *w)
{
	try_call(w, show_device(any_client(w), pick(w, 2)), 0);
}

/* dup2() closes the old client under the threads that are using it. */
static void do_replace_client(struct worker *w)
{
	int fd = device_open();
	long id = try_call(w, attach(fd), 0);

	if (id > 0) {
		newest_id = id;
		dup2(fd, any_client(w));
	}
	close(fd);
}

static void do_move(struct worker *w)
{
	if (write_text(pick(w, 4) ? CGROUP "/cgroup.procs" : CGROUP "/../cgroup.procs", "0"))
		err(1, "changing cgroups");
}

/* The child attaches a descriptor that outlives it, so its exit and the close race. */
static void do_fork(struct worker *w)
{
	int status, fd = device_open();
	bool close_early = pick(w, 2);
	pid_t pid = fork();

	if (!pid) {
		if (attach(fd) > 0)
			pin(fd, arena, 8 * PAGE);
		_exit(pin(any_client(w), arena, PAGE) != -EACCES);
	}
	if (close_early)
		close(fd);
	if (pid < 0 || waitpid(pid, &status, 0) != pid || status) {
		warnx("a child could use an inherited client, or died");
		surprises++;
	}
	if (!close_early)
		close(fd);
}

static const struct {
	unsigned int percent;
	void (*run)(struct worker *w);
} actions[] = {
	{ 22, do_pin },		  { 21, do_unpin },	 { 6, do_card },   { 3, do_card_budget },
	{ 13, do_change_memory }, { 14, do_read_sysfs }, { 9, do_charge }, { 5, do_budget },
	{ 3, do_replace_client }, { 1, do_show_device }, { 1, do_move },   { 1, do_fork },
	{ 1, do_short_job },
};

static void *work(void *arg)
{
	struct worker *w = arg;

	w->fault_switch = faults ? open("/proc/thread-self/make-it-fail", O_WRONLY) : -1;
	if (faults && w->fault_switch < 0)
		err(1, "make-it-fail");

	for (long step = 0; step < steps; step++) {
		unsigned int roll = pick(w, 100), i = 0;

		while (roll >= actions[i].percent)
			roll -= actions[i++].percent;
		actions[i].run(w);
	}
	return NULL;
}

static void set_up(void)
{
	mkdir(CGROUP, 0755);
	cgroup = open(CGROUP, O_RDONLY | O_DIRECTORY);
	arena = map_private(ARENA_PAGES * PAGE);
	if (cgroup < 0 || arena == MAP_FAILED)
		err(1, "setting up");

	for (int i = 0; i < CLIENTS; i++) {
		clients[i] = device_open();
		newest_id = attach(clients[i]);
		if (newest_id < 0)
			err(1, CUMOOR_DEVICE_PATH);
	}
}

static bool reads_zero(const char *path)
{
	char text[PAGE];

	return read_text(path, text) > 0 && !strcmp(text, "0\n");
}

static bool all_given_back(void)
{
	for (int i = 0; i < CLIENTS; i++)
		close(clients[i]);
	return !kernel_pinned_pages() && reads_zero(CUMOOR_SYSFS_PATH "/client_count") &&
	       reads_zero(CUMOOR_SYSFS_PATH "/nodes/0/pinned_bytes") &&
	       reads_zero(CUMOOR_SYSFS_PATH "/nodes/1/pinned_bytes");
}

int main(int argc, char **argv)
{
	struct worker workers[THREADS];
	bool clean, good;

	if (argc < 3)
		errx(2, "usage: stress SEED STEPS [faults]");
	steps = strtol(argv[2], NULL, 10);
	faults = argc > 3;

	set_up();
	for (int i = 0; i < THREADS; i++) {
		workers[i].seed = strtoul(argv[1], NULL, 10) * THREADS + i;
		if (pthread_create(&workers[i].thread, NULL, work, &workers[i]))
			errx(1, "no thread");
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i].thread, NULL);

	clean = all_given_back();
	good = clean && !surprises && pins && refusals && files_read && (faults_seen || !faults);
	printf("seed %s: %d pins, %d refused by a budget, %d out of memory, %d wrong results; %s\n",
	       argv[1], pins, refusals, faults_seen, surprises,
	       clean ? "all given back" : "something is still held");
	printf("%d passed, %d failed\n", good, !good);
	return !good;
}
