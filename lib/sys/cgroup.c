// SPDX-License-Identifier: MIT
#include "sys/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "sys/sysfile.h"

#define NO_LIMIT UINT64_MAX

/* "max", "-1" and a missing file all mean no limit. */
static uint64_t limit_parse(const char *text)
{
	return *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : NO_LIMIT;
}

static uint64_t limit_read(const char *dir, const char *name)
{
	struct sysfile file;

	sysfile_read(&file, "%s/%s", dir, name);
	return limit_parse(file.text);
}

static uint64_t cpus_of(uint64_t quota, uint64_t period)
{
	if (quota == NO_LIMIT || period == NO_LIMIT || !period)
		return NO_LIMIT;
	return max_u64(1, round_up(quota, period) / period);
}

static uint64_t cpu_limit_at(const char *dir)
{
	struct sysfile file;
	const char *period;

	if (!sysfile_read(&file, "%s/cpu.max", dir))
		return cpus_of(limit_read(dir, "cpu.cfs_quota_us"),
			       limit_read(dir, "cpu.cfs_period_us"));
	period = strchr(file.text, ' ');
	return period ? cpus_of(limit_parse(file.text), limit_parse(period + 1)) : NO_LIMIT;
}

static uint64_t memory_limit_at(const char *dir)
{
	return min_u64(limit_read(dir, "memory.max"), limit_read(dir, "memory.limit_in_bytes"));
}

static bool names_include(char *names, const char *name)
{
	while (names)
		if (!strcmp(strsep(&names, ","), name))
			return true;
	return false;
}

/* A container may see only the top of its path, so levels that are missing are passed over. */
static uint64_t tightest_above(const char *mount, char *path, uint64_t (*limit_at)(const char *))
{
	uint64_t limit = NO_LIMIT;
	char dir[PATH_MAX];

	for (;;) {
		char *slash = strrchr(path, '/');

		snprintf(dir, sizeof(dir), "/sys/fs/cgroup/%s%s", mount, path);
		limit = min_u64(limit, limit_at(dir));
		if (!slash)
			return limit;
		*slash = '\0';
	}
}

/* Beside v1, systemd mounts v2 one folder down. */
static const char *v2_mount(void)
{
	struct sysfile file;

	if (sysfile_read(&file, "/sys/fs/cgroup/cgroup.controllers"))
		return "";
	return sysfile_read(&file, "/sys/fs/cgroup/unified/cgroup.controllers") ? "unified" : "";
}

static uint64_t tightest(const char *controller, uint64_t (*limit_at)(const char *))
{
	uint64_t limit = NO_LIMIT;
	struct sysfile file;
	char *lines = file.text;

	sysfile_read(&file, "/proc/self/cgroup");
	while (lines) {
		char *path = strsep(&lines, "\n"), *names;

		strsep(&path, ":");
		names = strsep(&path, ":");
		if (!names || !path)
			continue;
		if (!*names)
			limit = min_u64(limit, tightest_above(v2_mount(), path, limit_at));
		else if (names_include(names, controller))
			limit = min_u64(limit, tightest_above(controller, path, limit_at));
	}
	return limit;
}

uint64_t cgroup_cpu_limit(void)
{
	return tightest("cpu", cpu_limit_at);
}

uint64_t cgroup_memory_limit(void)
{
	return tightest("memory", memory_limit_at);
}
