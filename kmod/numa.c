// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/atomic.h>
#include <linux/nodemask.h>
#include <linux/pci.h>

#include "numa.h"

static atomic64_t pinned_bytes[MAX_NUMNODES];

void cumoor_numa_add(const u64 *node_bytes)
{
	int node;

	for_each_node(node)
		atomic64_add(node_bytes[node], &pinned_bytes[node]);
}

void cumoor_numa_sub(const u64 *node_bytes)
{
	int node;

	for_each_node(node)
		atomic64_sub(node_bytes[node], &pinned_bytes[node]);
}

u64 cumoor_numa_pinned_bytes(unsigned int node)
{
	return atomic64_read(&pinned_bytes[node]);
}

int cumoor_numa_pci_node(struct cumoor_ioc_pci_node *pci)
{
	unsigned int devfn = PCI_DEVFN(pci->device, pci->function);
	struct pci_dev *pdev;

	if (PCI_SLOT(devfn) != pci->device || PCI_FUNC(devfn) != pci->function)
		return -EINVAL;

	pdev = pci_get_domain_bus_and_slot(pci->domain, pci->bus, devfn);
	if (!pdev)
		return -ENODEV;
	pci->node = dev_to_node(&pdev->dev);
	pci_dev_put(pdev);
	return 0;
}
