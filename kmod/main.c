// SPDX-License-Identifier: GPL-2.0 OR MIT
/* cumoor: pins host memory for GPU jobs, bounds that and their device memory, and shows both. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "client.h"
#include "entry.h"
#include "ioctl.h"
#include "signals.h"
#include "sysfs/sysfs.h"

#if !defined(CONFIG_MMU_NOTIFIER) || !defined(CONFIG_CGROUPS)
#error "cumoor needs a kernel with CONFIG_MMU_NOTIFIER and CONFIG_CGROUPS"
#endif

/* The device appears before the directories under it, and loading can still fail in between. */
static bool ready;

static int cumoor_open(struct inode *inode, struct file *file)
{
	/* Pairs with the release in cumoor_init(). */
	if (!smp_load_acquire(&ready))
		return -ENODEV;

	/* No client yet; the misc core has left its own pointer here. */
	file->private_data = NULL;
	return nonseekable_open(inode, file);
}

static const struct file_operations cumoor_fops = {
	.owner = THIS_MODULE,
	.open = cumoor_open,
	.release = cumoor_client_release,
	.mmap = cumoor_client_mmap,
	.poll = cumoor_signals_poll,
	.unlocked_ioctl = cumoor_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice cumoor_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "cumoor",
	.fops = &cumoor_fops,
	.groups = cumoor_sysfs_groups,
};

static int __init cumoor_init(void)
{
	int err = misc_register(&cumoor_device);

	if (err)
		return err;
	err = cumoor_sysfs_init(&cumoor_device.this_device->kobj);
	if (err) {
		misc_deregister(&cumoor_device);
		return err;
	}

	/* Whoever sees this also sees the directories. */
	smp_store_release(&ready, true);
	return 0;
}

/* Every client's file, budget and record holds the module, so none is left. */
static void __exit cumoor_exit(void)
{
	cumoor_entries_exit();
	cumoor_sysfs_exit();
	misc_deregister(&cumoor_device);
}

module_init(cumoor_init);
module_exit(cumoor_exit);

MODULE_AUTHOR("The cumoor authors");
MODULE_DESCRIPTION("Pinned memory, budgets and statistics for GPU jobs");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(CUMOOR_VERSION);
