/* SPDX-License-Identifier: MIT */
/* NUMA nodes, and the CPUs and memory that this process may use. */
#ifndef CUMOOR_SYS_TOPOLOGY_H
#define CUMOOR_SYS_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Read the nodes. The rest is valid after this. */
void topology_load(void);

/* One more than the highest node. */
int topology_nodes(void);

/* @node if the process may take memory from it, else the first node where it may. */
int topology_usable_node(int node);

/* The node of the PCI device @address, or -1. */
int topology_pci_node(const char *address);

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

bool topology_huge_pages(void);

#endif
