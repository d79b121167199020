/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* A client: one attached descriptor, and all that its owner holds through it. */
#ifndef CUMOOR_CLIENT_H
#define CUMOOR_CLIENT_H

#include <linux/idr.h>
#include <linux/mmu_notifier.h>
#include <linux/mutex.h>
#include <linux/sched.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "ledger.h"
#include "uapi/cumoor_stats.h"

/*
 * Only threads of the owning address space may act on a client. So once that space has died, or
 * the file is being released, no call is in progress and none can start: ending needs no lock.
 */
struct cumoor_client {
	u64 id;
	struct mm_struct *mm; /* the owner; held by exit_notifier */
	struct pid *pid;
	char command[TASK_COMM_LEN];
	struct cumoor_account account;

	struct mmu_notifier exit_notifier;
	struct work_struct exit_work;
	bool ended;

	struct ida pin_ids;    /* taken for as long as a pin exists */
	struct xarray pins;    /* those that may be unpinned */
	spinlock_t state_lock; /* orders a pin's turning live against its turning stale */

	/* The areas that the owner maps. */
	u32 *states;
	struct cumoor_stats_area *stats;
	struct cumoor_stats_places *places;

	struct mutex dirs_lock; /* guards dirs, shown_devices and joins; sysfs never takes it */
	struct list_head dirs;
	unsigned long shown_devices;
	struct kobject *pins_dir;
	struct kobject *devices_dir;
	struct kobject *cards_dir;
};

u64 cumoor_client_new_id(void);
int cumoor_client_attach(struct file *file, u64 id);
struct cumoor_client *cumoor_client_of(struct file *file);
int cumoor_client_mmap(struct file *file, struct vm_area_struct *vma);
int cumoor_client_release(struct inode *inode, struct file *file);

#endif
