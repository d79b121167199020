// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The top of the tree: totals, and nodes/. */
#include <linux/device.h>
#include <linux/nodemask.h>

#include "../budget.h"
#include "../ledger.h"
#include "../numa.h"
#include "dir.h"
#include "sysfs.h"

struct kobject *cumoor_clients_dir, *cumoor_budgets_dir;
static LIST_HEAD(top_dirs);

static ssize_t abi_version_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", CUMOOR_ABI_VERSION);
}
static DEVICE_ATTR_RO(abi_version);

static ssize_t client_count_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", cumoor_ledger_total().clients);
}
static DEVICE_ATTR_RO(client_count);

static ssize_t pin_count_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", cumoor_ledger_total().held.pins);
}
static DEVICE_ATTR_RO(pin_count);

static ssize_t pinned_bytes_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", cumoor_ledger_total().held.pinned_bytes);
}
static DEVICE_ATTR_RO(pinned_bytes);

static ssize_t charged_bytes_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", cumoor_ledger_total().held.charged_bytes);
}
static DEVICE_ATTR_RO(charged_bytes);

static ssize_t unaccounted_bytes_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", cumoor_ledger_total().unaccounted_bytes);
}
static DEVICE_ATTR_RO(unaccounted_bytes);

static ssize_t refusals_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%lld\n", atomic64_read(&cumoor_budget_refusals));
}
static DEVICE_ATTR_RO(refusals);

static struct attribute *total_attrs[] = {
	&dev_attr_abi_version.attr,
	/* Sums over all clients. */
	&dev_attr_client_count.attr,
	&dev_attr_pin_count.attr,
	&dev_attr_pinned_bytes.attr,
	&dev_attr_charged_bytes.attr,
	&dev_attr_unaccounted_bytes.attr,
	&dev_attr_refusals.attr,
	NULL,
};

static const struct attribute_group total_group = {
	.attrs = total_attrs,
};

const struct attribute_group *cumoor_sysfs_groups[] = { &total_group, NULL };

static ssize_t node_show_pinned(const struct cumoor_subject *subject,
				const struct cumoor_file *file, char *buf)
{
	return sysfs_emit(buf, "%llu\n", cumoor_numa_pinned_bytes(subject->node));
}

static struct attribute *node_files[] = {
	CUMOOR_FILE("pinned_bytes", node_show_pinned),
	NULL,
};

static int __init add_nodes(struct kobject *root)
{
	struct kobject *nodes = cumoor_dir_add(&top_dirs, root, NULL, NULL, "nodes");
	int node;

	if (IS_ERR(nodes))
		return PTR_ERR(nodes);

	for_each_node(node) {
		struct cumoor_subject subject = { .node = node };
		struct kobject *dir;

		dir = cumoor_dir_add(&top_dirs, nodes, node_files, &subject, "%d", node);
		if (IS_ERR(dir))
			return PTR_ERR(dir);
	}
	return 0;
}

int __init cumoor_sysfs_init(struct kobject *root)
{
	int err;

	cumoor_clients_dir = cumoor_dir_add(&top_dirs, root, NULL, NULL, "clients");
	cumoor_budgets_dir = cumoor_dir_add(&top_dirs, root, NULL, NULL, "budgets");
	err = PTR_ERR_OR_ZERO(cumoor_clients_dir) ?: PTR_ERR_OR_ZERO(cumoor_budgets_dir);
	if (!err)
		err = add_nodes(root);
	if (err)
		cumoor_sysfs_exit();
	return err;
}

void cumoor_sysfs_exit(void)
{
	cumoor_dirs_remove(&top_dirs);
}
