// SPDX-License-Identifier: MIT
/* A machine's files in /proc and /sys, with a form feed after each. */

#include "sys/topology.h"

#include "fuzz/target.h"
#include "sys/settings.h"
#include "sys/sysfile.h"

#define CGROUP "sys/fs/cgroup/"
#define NODES "sys/devices/system/node/"

static const char *const names[] = {
	"proc/self/cgroup",
	"proc/meminfo",
	CGROUP "cgroup.controllers",
	CGROUP "job/memory.max",
	CGROUP "job/memory.high",
	CGROUP "job/memory.current",
	CGROUP "job/memory.stat",
	CGROUP "job/cpu.max",
	CGROUP "memory/memory.limit_in_bytes",
	CGROUP "cpu/cpu.cfs_quota_us",
	CGROUP "cpu/cpu.cfs_period_us",
	NODES "online",
	NODES "has_memory",
	NODES "node0/cpulist",
	NODES "node0/distance",
	NODES "node1/distance",
	"sys/kernel/mm/transparent_hugepage/hpage_pmd_size",
	"sys/kernel/mm/transparent_hugepage/enabled",
};

static void put_files(const uint8_t *data, size_t size)
{
	for (size_t i = 0, at = 0; i < ARRAY_SIZE(names); i++) {
		const uint8_t *end = memchr(data + at, '\f', size - at);
		size_t length = end ? (size_t)(end - data) - at : size - at;

		put_file(names[i], data + at, length);
		at += length + !!end;
	}
}

static void check_list(const cpu_set_t *set)
{
	struct sysfile list;
	cpu_set_t again;

	sysfile_format_list(set, &list);
	sysfile_parse_list(list.text, &again);
	REQUIRE(CPU_EQUAL(set, &again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cpu_set_t set;

	put_files(data, size);
	settings.sysroot = own_folder();
	topology_load();
	for (int node = -1; node < 2; node++) {
		int usable = topology_usable_node(node);
		unsigned int threads = topology_cpus_near(node, &set);

		REQUIRE(usable >= 0 && usable < topology_nodes());
		REQUIRE(threads && threads <= (unsigned int)CPU_COUNT(&set));
	}
	topology_online_nodes(&set);
	check_list(&set);
	REQUIRE(topology_pinned_limit() <= topology_memory());
	topology_available_memory();
	topology_huge_page();
	return 0;
}
