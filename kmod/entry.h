/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Entries: what the module keeps about a cgroup for as long as that lasts. */
#ifndef CUMOOR_ENTRY_H
#define CUMOOR_ENTRY_H

#include <linux/list.h>
#include <linux/mutex.h>

struct cgroup;

/* The first member of a budget or a record. */
struct cumoor_entry {
	struct list_head link;
	struct cgroup *cgroup;
	struct list_head dirs;
};

/*
 * The two lists change only under this lock and then cumoor_ledger_lock, so either will do for
 * reading. sysfs readers never take this one.
 */
extern struct mutex cumoor_entries_lock;
extern struct list_head cumoor_budgets, cumoor_records;

/* Take the lock, and free the entries of cgroups that have been removed. */
void cumoor_entries_lock_pruned(void);
void cumoor_entries_prune(void);
void cumoor_entries_exit(void);

/* A zeroed object of @size bytes that starts with an entry, on no list yet. NULL without memory. */
void *cumoor_entry_create(struct cgroup *cgroup, size_t size);

/* These need cumoor_entries_lock. */
void cumoor_entry_add(struct cumoor_entry *entry, struct list_head *list);
void cumoor_entry_destroy(struct cumoor_entry *entry);

/* Whether the entry's cgroup is still there, and is @cgroup or above it. */
bool cumoor_entry_covers(const struct cumoor_entry *entry, struct cgroup *cgroup);

#endif
