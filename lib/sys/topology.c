// SPDX-License-Identifier: MIT
#include "sys/topology.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sys/settings.h"
#include "sys/size.h"
#include "sys/sysfile.h"

#define NODES "/sys/devices/system/node"
#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage"
#define USUAL_HUGE_PAGE (2 * MIB)
#define MAX_DEFAULT_PINNED (64 * GIB)
#define V1_NO_LIMIT (1ULL << 62) /* cgroup v1 writes "none" as a number above this */
#define NO_LIMIT UINT64_MAX

static cpu_set_t usable; /* a set of nodes; never empty */
static int nodes;
static short nearest_usable[CPU_SETSIZE]; /* for each node */

void topology_online_nodes(cpu_set_t *set)
{
	struct sysfile file;

	sysfile_read(&file, NODES "/online");
	sysfile_parse_list(file.text, set);
}

void topology_memory_nodes(cpu_set_t *set)
{
	struct sysfile file;
	cpu_set_t allowed;

	sysfile_read(&file, NODES "/has_memory");
	sysfile_parse_list(file.text, set);
	if (!sysfile_find(&file, syspath("/proc/self/status").s, '\n', "Mems_allowed_list:"))
		return;
	sysfile_parse_list(file.text, &allowed);
	CPU_AND(set, set, &allowed);
}

void topology_cpus_of(int node, cpu_set_t *cpus)
{
	struct sysfile file;

	sysfile_read(&file, NODES "/node%d/cpulist", node);
	sysfile_parse_list(file.text, cpus);
}

/* The file has one distance for each online node. */
int topology_nearest(int node, const cpu_set_t *among)
{
	unsigned long least = ULONG_MAX;
	struct sysfile file;
	char *text = file.text;
	cpu_set_t online;
	int nearest = -1;

	if (node < 0 || CPU_ISSET(node, among))
		return node;
	topology_online_nodes(&online);
	sysfile_read(&file, NODES "/node%d/distance", node);
	for (int other = 0; other < CPU_SETSIZE; other++) {
		unsigned long distance;

		if (!CPU_ISSET(other, &online))
			continue;
		distance = strtoul(text, &text, 10);
		if (CPU_ISSET(other, among) && distance < least) {
			least = distance;
			nearest = other;
		}
	}
	return nearest;
}

void topology_core(int cpu, cpu_set_t *threads)
{
	struct sysfile file;

	sysfile_read(&file, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
	sysfile_parse_list(file.text, threads);
	CPU_SET(cpu, threads);
}

int topology_pci_node(const char *address)
{
	struct sysfile file;
	cpu_set_t online;
	long node;

	if (!*address || !sysfile_read(&file, "/sys/bus/pci/devices/%s/numa_node", address))
		return -1;
	node = strtol(file.text, NULL, 10);
	topology_online_nodes(&online);
	return node >= 0 && node < CPU_SETSIZE && CPU_ISSET(node, &online) ? (int)node : -1;
}

void topology_load(void)
{
	cpu_set_t online;

	topology_memory_nodes(&usable);
	if (!CPU_COUNT(&usable))
		CPU_SET(0, &usable); /* a kernel without NUMA */

	topology_online_nodes(&online);
	for (int node = 0; node < CPU_SETSIZE; node++)
		if (CPU_ISSET(node, &online) || CPU_ISSET(node, &usable))
			nodes = node + 1;
	for (int node = 0; node < nodes; node++)
		nearest_usable[node] = (short)topology_nearest(node, &usable);
}

int topology_nodes(void)
{
	return nodes;
}

int topology_usable_node(int node)
{
	if (node >= 0 && node < nodes && nearest_usable[node] >= 0)
		return nearest_usable[node];
	for (node = 0; !CPU_ISSET(node, &usable);)
		node++;
	return node;
}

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

/* In whole CPUs, rounded up. */
static uint64_t quota_cpus(uint64_t quota, uint64_t period)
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
		return quota_cpus(limit_read(dir, "cpu.cfs_quota_us"),
				  limit_read(dir, "cpu.cfs_period_us"));
	period = strchr(file.text, ' ');
	return period ? quota_cpus(limit_parse(file.text), limit_parse(period + 1)) : NO_LIMIT;
}

static uint64_t memory_limit_at(const char *dir)
{
	return min_u64(limit_read(dir, "memory.max"), limit_read(dir, "memory.limit_in_bytes"));
}

/* The number after @key at the start of a line, or @otherwise. */
static uint64_t field_get(const struct sysfile *file, const char *key, uint64_t otherwise)
{
	for (const char *at = file->text; (at = strstr(at, key)); at++)
		if (at == file->text || at[-1] == '\n')
			return strtoull(at + strlen(key), NULL, 10);
	return otherwise;
}

/* Past memory.high the kernel takes cached files away, just as it does at the limit. */
static uint64_t memory_available_at(const char *dir)
{
	uint64_t limit = min_u64(memory_limit_at(dir), limit_read(dir, "memory.high")), used, files;
	struct sysfile stat;

	if (limit >= V1_NO_LIMIT)
		return NO_LIMIT;
	used = min_u64(limit_read(dir, "memory.current"), limit_read(dir, "memory.usage_in_bytes"));
	sysfile_read(&stat, "%s/memory.stat", dir);
	files = field_get(&stat, "total_active_file ", field_get(&stat, "active_file ", 0)) +
		field_get(&stat, "total_inactive_file ", field_get(&stat, "inactive_file ", 0));
	return used == NO_LIMIT ? limit : excess(limit, excess(used, files));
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

/* The tightest on this process's cgroup and its ancestors, v1 or v2. */
static uint64_t cgroup_limit(const char *controller, uint64_t (*limit_at)(const char *))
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

/*
 * The main thread stands for the process. The caller is added, not substituted: it may be one
 * thread of a team that is bound a core each.
 */
static void process_cpus(cpu_set_t *cpus)
{
	cpu_set_t own;

	if (sched_getaffinity(getpid(), sizeof(*cpus), cpus))
		CPU_ZERO(cpus);
	if (!sched_getaffinity(0, sizeof(own), &own))
		CPU_OR(cpus, cpus, &own);
}

void topology_node_cpus(int node, cpu_set_t *cpus)
{
	cpu_set_t local;

	process_cpus(cpus);
	topology_cpus_of(node, &local);
	if (CPU_COUNT(&local) || nodes > 1)
		CPU_AND(cpus, cpus, &local);
}

unsigned int topology_cpus_near(int node, cpu_set_t *cpus)
{
	topology_node_cpus(node, cpus);
	if (!CPU_COUNT(cpus))
		process_cpus(cpus);
	return max_u64(1, min_u64(CPU_COUNT(cpus), cgroup_limit("cpu", cpu_limit_at)));
}

static uint64_t mem_total(const struct sysfile *meminfo)
{
	static const char key[] = "MemTotal:";
	const char *line = strstr(meminfo->text, key);

	return line ? strtoull(line + strlen(key), NULL, 10) * KIB : 0;
}

uint64_t topology_node_memory(int node)
{
	struct sysfile file;

	sysfile_read(&file, NODES "/node%d/meminfo", node);
	return mem_total(&file);
}

uint64_t topology_memory(void)
{
	struct sysfile file;
	uint64_t bytes;

	sysfile_read(&file, "/proc/meminfo");
	bytes = mem_total(&file);
	if (!bytes)
		bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	return min_u64(bytes, cgroup_limit("memory", memory_limit_at));
}

uint64_t topology_available_memory(void)
{
	struct sysfile file;
	uint64_t kib;

	sysfile_read(&file, "/proc/meminfo");
	kib = field_get(&file, "MemAvailable:", NO_LIMIT);
	return min_u64(kib == NO_LIMIT ? topology_memory() : kib * KIB,
		       cgroup_limit("memory", memory_available_at));
}

uint64_t topology_default_pinned_limit(int processes)
{
	return min_u64(topology_memory() / 2 / processes, MAX_DEFAULT_PINNED);
}

uint64_t topology_pinned_limit(void)
{
	uint64_t limit = topology_default_pinned_limit(1);

	if (settings.pinned_limit)
		size_parse_limit(settings.pinned_limit, topology_memory(), &limit);
	return limit;
}

/* Linux 6.8 gave each size a setting, which may defer to the main one. Before, there was one. */
static bool huge_size_is_on(uint64_t size, bool is_largest)
{
	struct sysfile file;

	if (!sysfile_read(&file, HUGE_PAGES "/hugepages-%" PRIu64 "kB/enabled", size / KIB) &&
	    !is_largest)
		return false;
	if (!*file.text || strstr(file.text, "[inherit]"))
		sysfile_read(&file, HUGE_PAGES "/enabled");
	return *file.text && !strstr(file.text, "[never]");
}

uint64_t topology_huge_page(void)
{
	struct sysfile file;
	uint64_t largest;

	sysfile_read(&file, HUGE_PAGES "/hpage_pmd_size");
	largest = max_u64(strtoull(file.text, NULL, 10), USUAL_HUGE_PAGE);
	for (uint64_t size = largest; size >= USUAL_HUGE_PAGE; size /= 2)
		if (huge_size_is_on(size, size == largest))
			return size;
	return 0;
}

uint64_t topology_cache(void)
{
	struct sysfile file;

	sysfile_read(&file, "/sys/devices/system/cpu/cpu0/cache/index3/size");
	return strtoull(file.text, NULL, 10) * KIB;
}
