/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Budgets: limits on what the clients in a subtree of cgroup v2 may hold. */
#ifndef CUMOOR_BUDGET_H
#define CUMOOR_BUDGET_H

#include "uapi/cumoor_ioctl.h"

struct cgroup;

int cumoor_budget_set(int cgroup_fd, u64 limit_bytes);
int cumoor_budget_remove(int cgroup_fd);
int cumoor_budget_next(struct cumoor_ioc_budget_next *next);
void cumoor_budget_exit(void);

/* These need cumoor_ledger_lock. */
bool cumoor_budget_covers(struct cgroup *cgroup);
bool cumoor_budget_tightest(struct cgroup *cgroup, struct cumoor_ioc_limit *limit);
void cumoor_budget_prune(void);

#endif
