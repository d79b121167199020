/* SPDX-License-Identifier: MIT */
/* NUMA nodes, and the CPUs and memory that this process may use. */
#ifndef CUMOOR_SYS_TOPOLOGY_H
#define CUMOOR_SYS_TOPOLOGY_H

#include <sched.h>
#include <stdint.h>

/* Sets of nodes. Both are empty on a kernel without NUMA. */
void topology_online_nodes(cpu_set_t *set);
void topology_memory_nodes(cpu_set_t *set); /* that the process may take memory from */

/* All of @node's CPUs, whoever may use them. */
void topology_cpus_of(int node, cpu_set_t *cpus);

/* The one of @among that is nearest to @node, which may be itself; -1 for none. */
int topology_nearest(int node, const cpu_set_t *among);

/* The hardware threads of @cpu's core. */
void topology_core(int cpu, cpu_set_t *threads);

/* The node of the PCI device @address, or -1. */
int topology_pci_node(const char *address);

/* Read the nodes. The calls below that take or give a node are valid after this. */
void topology_load(void);

/* One more than the highest node. */
int topology_nodes(void);

/* The nearest to @node that the process may take memory from; the first, if @node is unknown. */
int topology_usable_node(int node);

/* The process's CPUs on @node; none is possible. */
void topology_node_cpus(int node, cpu_set_t *cpus);

/*
 * The process's CPUs on @node, or all of its CPUs if it has none there or @node is negative.
 * Returns how many threads they and the cgroup's quota can keep busy.
 */
unsigned int topology_cpus_near(int node, cpu_set_t *cpus);

uint64_t topology_node_memory(int node);

/* What the machine and the cgroup allow. */
uint64_t topology_memory(void);

/* What of that is free now, or holds only cached files. */
uint64_t topology_available_memory(void);

/* What each of @processes may pin of that by default; and this one, after CUMOOR_PINNED_LIMIT. */
uint64_t topology_default_pinned_limit(int processes);
uint64_t topology_pinned_limit(void);

/*
 * The largest transparent huge page that a program may ask for, or 0 if there is none of 2 MiB or
 * more. On arm64 it can be 32 or 512 MiB.
 */
uint64_t topology_huge_page(void);

/* The size of the level 3 cache, or 0 if it is unknown. */
uint64_t topology_cache(void);

#endif
