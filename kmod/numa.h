/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* NUMA facts: where devices are, and how much is pinned on each node. */
#ifndef CUMOOR_NUMA_H
#define CUMOOR_NUMA_H

#include "uapi/cumoor_ioctl.h"

/* @node_bytes has nr_node_ids entries. */
void cumoor_numa_add(const u64 *node_bytes);
void cumoor_numa_sub(const u64 *node_bytes);

u64 cumoor_numa_pinned_bytes(unsigned int node);
int cumoor_numa_pci_node(struct cumoor_ioc_pci_node *pci);

#endif
