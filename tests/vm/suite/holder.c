// SPDX-License-Identifier: MIT
/*
 * Usage: holder JOB RANK PINNED_BYTES DEVICE_BYTES
 * Leaves a process behind that holds that much until it is killed, and prints its pid.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.h"

int main(int argc, char **argv)
{
	struct cumoor_stats_area *stats;
	struct cumoor_stats_device *device;
	size_t pinned;
	int fd;

	if (argc != 5)
		errx(2, "usage: holder JOB RANK PINNED_BYTES DEVICE_BYTES");
	if (daemon(1, 1))
		err(1, "daemon");

	pinned = strtoul(argv[3], NULL, 10);
	fd = device_open();
	if (attach(fd) < 0 || pin(fd, map_private(pinned), pinned) < 0 || show_device(fd, 0) ||
	    card_join(fd, "0000:81:00.0", 1) < 0)
		err(1, CUMOOR_DEVICE_PATH);
	stats = map_stats(fd);
	if (stats == MAP_FAILED)
		err(1, "mmap");

	device = &stats->devices[0];
	snprintf(stats->job, sizeof(stats->job), "%s", argv[1]);
	snprintf(stats->rank, sizeof(stats->rank), "%s", argv[2]);
	device->used_bytes = strtoull(argv[4], NULL, 10);
	device->tags[0] = (struct cumoor_stats_tag){ device->used_bytes, "weights" };

	printf("%d\n", getpid());
	fclose(stdout);
	return pause();
}
