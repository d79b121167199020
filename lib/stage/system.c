// SPDX-License-Identifier: MIT
/* What this machine offers to staging: the public facts behind `cumoor info`. */

#include <sys/resource.h>

#include "gc/gc.h"
#include "platform/device.h"
#include "stage/workers/ring.h"
#include "sys/settings.h"
#include "sys/sysfile.h"
#include "sys/topology.h"

int cumoor_system_info(struct cumoor_system_info *info)
{
	struct cumoor_system_info ours = { .struct_size = sizeof(ours) };
	struct sysfile file;
	struct rlimit memlock;
	cpu_set_t cpus;
	int err = library_start();

	if (err)
		return err;
	ours.platform = library_platform()->name;
	ours.uring_error = ring_probe();
	ours.io = settings.io == IO_THREADS || ours.uring_error ? "threads" : "uring";
	ours.devices = device_count();
	ours.nodes = topology_nodes();
	ours.cpus = (int)topology_cpus_near(-1, &cpus);
	ours.memory_bytes = topology_memory();
	ours.memlock_bytes = getrlimit(RLIMIT_MEMLOCK, &memlock) ? RLIM_INFINITY : memlock.rlim_cur;
	ours.huge_pages = topology_huge_page() != 0;
	ours.pinning = settings.pinning;
	ours.module = sysfile_read(&file, "/sys/class/misc/cumoor/dev");
	ours.layer = captures_are_reported; /* nothing else can see them all */
	return struct_copy_out(info, &ours);
}

int cumoor_node_info(int node, struct cumoor_node_info *info)
{
	struct cumoor_node_info ours = { .struct_size = sizeof(ours) };
	cpu_set_t cpus;
	int err = library_start();

	if (err)
		return err;
	if (node < 0 || node >= topology_nodes())
		return fail(-ENODEV, "there is no node %d: the nodes are 0 to %d", node,
			    topology_nodes() - 1);
	topology_node_cpus(node, &cpus);
	ours.cpus = CPU_COUNT(&cpus);
	ours.memory_bytes = topology_node_memory(node);
	ours.usable = topology_usable_node(node) == node;
	return struct_copy_out(info, &ours);
}
