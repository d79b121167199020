// SPDX-License-Identifier: MIT
#include "sys/topology.h"

#include <string.h>
#include <unistd.h>

#include "sys/cgroup.h"
#include "sys/sysfile.h"

#define NODES "/sys/devices/system/node"

static cpu_set_t usable; /* a set of nodes; never empty */
static int nodes;

static void keep_allowed_nodes(cpu_set_t *set)
{
	static const char key[] = "Mems_allowed_list:\t";
	struct sysfile file;
	cpu_set_t allowed;
	const char *line;

	sysfile_read(&file, "/proc/self/status");
	line = strstr(file.text, key);
	if (!line)
		return;
	sysfile_parse_list(line + strlen(key), &allowed);
	CPU_AND(set, set, &allowed);
}

void topology_load(void)
{
	struct sysfile file;
	cpu_set_t online;

	sysfile_read(&file, NODES "/has_memory");
	sysfile_parse_list(file.text, &usable);
	keep_allowed_nodes(&usable);
	if (!CPU_COUNT(&usable))
		CPU_SET(0, &usable); /* a kernel without NUMA */

	sysfile_read(&file, NODES "/online");
	sysfile_parse_list(file.text, &online);
	for (int node = 0; node < CPU_SETSIZE; node++)
		if (CPU_ISSET(node, &online) || CPU_ISSET(node, &usable))
			nodes = node + 1;
}

int topology_nodes(void)
{
	return nodes;
}

int topology_usable_node(int node)
{
	if (node >= 0 && node < nodes && CPU_ISSET(node, &usable))
		return node;
	for (node = 0; !CPU_ISSET(node, &usable);)
		node++;
	return node;
}

int topology_pci_node(const char *address)
{
	struct sysfile file;
	long node;

	if (!*address || !sysfile_read(&file, "/sys/bus/pci/devices/%s/numa_node", address))
		return -1;
	node = strtol(file.text, NULL, 10);
	return node >= 0 && node < nodes ? (int)node : -1;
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
	struct sysfile file;
	cpu_set_t local;

	process_cpus(cpus);
	if (!sysfile_read(&file, NODES "/node%d/cpulist", node) && nodes == 1)
		return;
	sysfile_parse_list(file.text, &local);
	CPU_AND(cpus, cpus, &local);
}

unsigned int topology_cpus_near(int node, cpu_set_t *cpus)
{
	topology_node_cpus(node, cpus);
	if (!CPU_COUNT(cpus))
		process_cpus(cpus);
	return max_u64(1, min_u64(CPU_COUNT(cpus), cgroup_cpu_limit()));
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
	return min_u64(bytes, cgroup_memory_limit());
}

bool topology_huge_pages(void)
{
	struct sysfile file;

	return sysfile_read(&file, "/sys/kernel/mm/transparent_hugepage/enabled") &&
	       !strstr(file.text, "[never]");
}
