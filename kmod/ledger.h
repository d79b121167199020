/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The ledger: what each client holds, and whether it may hold more. */
#ifndef CUMOOR_LEDGER_H
#define CUMOOR_LEDGER_H

#include <linux/list.h>
#include <linux/mutex.h>
#include <linux/uidgid.h>
#include <linux/wait.h>

#include "uapi/cumoor_ioctl.h"

struct cgroup;
struct cumoor_card_use;

/*
 * Guards all accounts and cards, and the figures of budgets and records. sysfs readers take it, so
 * it is never held while a directory is removed. Nor is it held while user memory is touched or
 * memory is allocated: one user can stall either, the latter in a cgroup that is at its limit.
 */
extern struct mutex cumoor_ledger_lock;

struct cumoor_holding {
	u64 pins;
	u64 pinned_bytes;
	u64 charged_bytes; /* pinned by a device's driver, on the client's word */
	u64 device_bytes;  /* on all its cards, likewise */
};

struct cumoor_account {
	struct list_head link;
	kuid_t uid;
	kuid_t payer;	       /* the user whose limits it counts against */
	struct cgroup *cgroup; /* where the owner was when it attached or last took more */
	struct cumoor_holding held;
	struct list_head cards;			/* its uses of them, by number */
	u32 card_count;				/* with one that it is joining */
	const struct cumoor_stats_area *claims; /* the owner may rewrite them at any time */

	bool listens;
	bool signalled; /* one of its cards has a signal to take; polled without the lock */
	wait_queue_head_t signal_queue;
};

struct cumoor_sum {
	u64 clients;
	u64 cards;
	struct cumoor_holding held;
	u64 unaccounted_bytes;
};

int cumoor_account_open(struct cumoor_account *account, const struct cumoor_stats_area *claims);
void cumoor_account_close(struct cumoor_account *account);

/* In these, @use is the card that the device's bytes are on, or NULL for host memory. */
int cumoor_account_take(struct cumoor_account *account, struct cumoor_card_use *use,
			struct cumoor_holding more);
int cumoor_account_return(struct cumoor_account *account, struct cumoor_card_use *use,
			  struct cumoor_holding less);

struct cumoor_ioc_limit cumoor_account_limit(struct cumoor_account *account);
struct cumoor_ioc_limit cumoor_caller_limit(void);
struct cumoor_holding cumoor_account_held(const struct cumoor_account *account);
void cumoor_account_cgroup_path(const struct cumoor_account *account, char *path, size_t size);

struct cgroup *cumoor_get_current_cgroup(void);
struct cumoor_sum cumoor_ledger_total(void);

/* These need cumoor_ledger_lock. The first two are about the accounts in and below @cgroup. */
struct cumoor_sum cumoor_ledger_under(struct cgroup *cgroup);
void cumoor_ledger_add_counts(struct cumoor_stats_counts *sum, struct cgroup *cgroup);
void cumoor_counts_add(struct cumoor_stats_counts *sum, const struct cumoor_account *account);
bool cumoor_account_may_join(struct cumoor_account *account);

static inline u64 cumoor_host_bytes(struct cumoor_holding held)
{
	return held.pinned_bytes + held.charged_bytes;
}

static inline u64 cumoor_limit_room(const struct cumoor_ioc_limit *limit)
{
	return limit->limit_bytes > limit->used_bytes ? limit->limit_bytes - limit->used_bytes : 0;
}

#endif
