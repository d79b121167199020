// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A module cannot be a cgroup controller, and is not told when a cgroup is removed. So an entry
 * holds its cgroup, counts only while that is online, and is freed when next the lists are pruned.
 *
 * An entry holds the module too, since unloading would lift a running job's budget. So the lists
 * are also pruned by the clock, or a job that has ended could hold the module for good.
 */
#include <linux/cgroup.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "entry.h"
#include "ledger.h"
#include "sysfs/dir.h"

static void prune_work_run(struct work_struct *work);

DEFINE_MUTEX(cumoor_entries_lock); /* see entry.h */
LIST_HEAD(cumoor_budgets);
LIST_HEAD(cumoor_records);
static DECLARE_DELAYED_WORK(prune_work, prune_work_run);

static bool cgroup_removed(struct cgroup *cgroup)
{
	return !(READ_ONCE(cgroup->self.flags) & CSS_ONLINE);
}

bool cumoor_entry_covers(const struct cumoor_entry *entry, struct cgroup *cgroup)
{
	return !cgroup_removed(entry->cgroup) && cgroup_is_descendant(cgroup, entry->cgroup);
}

static void prune_later(void)
{
	queue_delayed_work(system_long_wq, &prune_work, round_jiffies_relative(HZ));
}

void *cumoor_entry_create(struct cgroup *cgroup, size_t size)
{
	struct cumoor_entry *entry = kzalloc(size, GFP_KERNEL);

	if (!entry)
		return NULL;

	INIT_LIST_HEAD(&entry->link);
	INIT_LIST_HEAD(&entry->dirs);
	entry->cgroup = cgroup;
	cgroup_get(cgroup);
	__module_get(THIS_MODULE);
	return entry;
}

void cumoor_entry_add(struct cumoor_entry *entry, struct list_head *list)
{
	lockdep_assert_held(&cumoor_entries_lock);

	mutex_lock(&cumoor_ledger_lock);
	list_add_tail(&entry->link, list);
	mutex_unlock(&cumoor_ledger_lock);
	prune_later();
}

void cumoor_entry_destroy(struct cumoor_entry *entry)
{
	lockdep_assert_held(&cumoor_entries_lock);

	mutex_lock(&cumoor_ledger_lock);
	list_del(&entry->link);
	mutex_unlock(&cumoor_ledger_lock);

	cumoor_dirs_remove(&entry->dirs);
	cgroup_put(entry->cgroup);
	kfree(entry);
	module_put(THIS_MODULE);
}

static void prune(struct list_head *list)
{
	struct cumoor_entry *entry, *next;

	list_for_each_entry_safe(entry, next, list, link)
		if (cgroup_removed(entry->cgroup))
			cumoor_entry_destroy(entry);
}

void cumoor_entries_lock_pruned(void)
{
	mutex_lock(&cumoor_entries_lock);
	prune(&cumoor_budgets);
	prune(&cumoor_records);
}

void cumoor_entries_prune(void)
{
	cumoor_entries_lock_pruned();
	if (!list_empty(&cumoor_budgets) || !list_empty(&cumoor_records))
		prune_later();
	mutex_unlock(&cumoor_entries_lock);
}

static void prune_work_run(struct work_struct *work)
{
	cumoor_entries_prune();
}

/* The work that let go of the module last may still be running. */
void cumoor_entries_exit(void)
{
	cancel_delayed_work_sync(&prune_work);
}
