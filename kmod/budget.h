/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Budgets: limits on what the clients in a subtree of cgroup v2 may hold. */
#ifndef CUMOOR_BUDGET_H
#define CUMOOR_BUDGET_H

#include "entry.h"
#include "uapi/cumoor_ioctl.h"

struct cumoor_card_use;

/* The numbers are guarded by cumoor_ledger_lock. */
struct cumoor_budget {
	struct cumoor_entry entry;
	char card[CUMOOR_CARD_SIZE]; /* empty for pinned memory */
	u64 limit_bytes;
	u64 share_ppm;
	u64 peak_bytes;
	u64 refusals;
};

extern atomic64_t cumoor_budget_refusals; /* of all budgets, past and present */

/* In these requests, an empty card stands for pinned memory. */
int cumoor_budget_set(struct cgroup *cgroup, const struct cumoor_ioc_card_budget *request);
int cumoor_budget_remove(struct cgroup *cgroup, const struct cumoor_ioc_card_budget *request);
int cumoor_budget_next(struct cumoor_ioc_budget_next *next);

/*
 * These need cumoor_ledger_lock. They are about the budgets on @cgroup and its ancestors: those for
 * the card of @use or, if that is NULL, for pinned memory.
 */
bool cumoor_budget_covers(struct cgroup *cgroup, const struct cumoor_card_use *use);
int cumoor_budget_check(struct cgroup *cgroup, const struct cumoor_card_use *use, u64 more_bytes);
void cumoor_budget_note_peaks(struct cgroup *cgroup, const struct cumoor_card_use *use);

/* The one with the least room, and its figures. If there is none, NULL and nothing. */
struct cumoor_budget *cumoor_budget_tightest(struct cgroup *cgroup,
					     const struct cumoor_card_use *use,
					     struct cumoor_ioc_limit *tightest);

/* What counts against a budget; against one for each card, on the fullest. */
u64 cumoor_budget_used_bytes(const struct cumoor_budget *budget);

#endif
