// SPDX-License-Identifier: MIT
/* The processes that keep their statistics in a memfd, as far as /proc lets us see them. */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cumoor_ioctl.h"
#include "monitor/processes.h"

#define LINK_TEXT "/memfd:" CUMOOR_STATS_MEMFD " (deleted)"
#define TRIES 5

static uint32_t read_sequence(int fd)
{
	uint32_t sequence;

	if (pread(fd, &sequence, sizeof(sequence), offsetof(struct cumoor_stats_area, sequence)) !=
	    sizeof(sequence))
		return 1;
	return sequence;
}

/* Read, not mapped: its owner could truncate it under us. A stopped writer's last state will do. */
static bool read_area(int fd, struct process *process)
{
	struct cumoor_stats_places *places = &process->places;
	struct cumoor_stats_area *area = &process->area;

	for (int tries = 0; tries < TRIES; tries++) {
		uint32_t before = read_sequence(fd);

		if (pread(fd, area, sizeof(*area), 0) != sizeof(*area))
			return false;
		if (pread(fd, places, sizeof(*places), CUMOOR_MMAP_PLACES) != sizeof(*places))
			memset(places, 0, sizeof(*places));
		if (before % 2 == 0 && before == read_sequence(fd))
			break;
		usleep(100);
	}
	return area->magic == CUMOOR_STATS_MAGIC && area->version == CUMOOR_STATS_VERSION;
}

static bool links_to_area(int folder, const char *name)
{
	char link[sizeof(LINK_TEXT)];

	return readlinkat(folder, name, link, sizeof(link)) == sizeof(link) - 1 &&
	       !memcmp(link, LINK_TEXT, sizeof(link) - 1);
}

/* The file system that all memfds are on. */
static dev_t memfd_device(void)
{
	int fd = memfd_create("probe", MFD_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st))
		die("cannot make a memfd: %s", strerror(errno));
	close(fd);
	return st.st_dev;
}

/* The descriptor may be swapped for any file at any moment, so look before really opening it. */
static int open_area(int folder, const char *name)
{
	int handle = links_to_area(folder, name) ? openat(folder, name, O_PATH | O_CLOEXEC) : -1,
	    fd = -1;
	struct stat st;
	char path[32];

	if (handle < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	if (links_to_area(AT_FDCWD, path) && !fstat(handle, &st) && st.st_dev == memfd_device())
		fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	close(handle);
	return fd;
}

static bool read_process(DIR *descriptors, struct process *process)
{
	const struct dirent *entry;
	bool found = false;
	struct stat st;
	char path[32];

	while (!found && (entry = readdir(descriptors))) {
		int fd = open_area(dirfd(descriptors), entry->d_name);

		if (fd < 0)
			continue;
		found = read_area(fd, process);
		close(fd);
	}
	snprintf(path, sizeof(path), "/proc/%d", process->pid);
	if (!found || stat(path, &st))
		return false;
	process->uid = st.st_uid;
	return read_first_line(process->command, sizeof(process->command), "/proc/%d/comm",
			       process->pid);
}

void memfds_read(struct processes *processes)
{
	DIR *proc = opendir("/proc");
	const struct dirent *entry;

	while (proc && (entry = readdir(proc))) {
		struct process process = { .pid = (int)strtol(entry->d_name, NULL, 10) };
		DIR *descriptors;
		char path[32];

		snprintf(path, sizeof(path), "/proc/%d/fd", process.pid);
		descriptors = process.pid > 0 ? opendir(path) : NULL;
		if (!descriptors)
			continue;
		if (read_process(descriptors, &process))
			*process_add(processes) = process;
		closedir(descriptors);
	}
	if (proc)
		closedir(proc);
}
