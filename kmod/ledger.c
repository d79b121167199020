// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A user's or a cgroup's use is not stored but summed over the accounts when it is needed. A
 * machine has few clients, and pinning is slow anyway. In return no counter can drift when a
 * budget comes or goes, or when a process moves.
 *
 * Nothing is added to mm->pinned_vm. RDMA checks that against RLIMIT_MEMLOCK, so what a budget has
 * granted would leave the process no room to register memory with its network card.
 */
#include <linux/capability.h>
#include <linux/cgroup.h>
#include <linux/cred.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/sched/signal.h>
#include <linux/user_namespace.h>

#include "budget.h"
#include "card.h"
#include "ledger.h"
#include "record.h"

static unsigned int max_user_clients = 512;
module_param(max_user_clients, uint, 0644);
MODULE_PARM_DESC(max_user_clients, "Most clients that one user may have (default 512)");

static unsigned int max_user_pins = 65536;
module_param(max_user_pins, uint, 0644);
MODULE_PARM_DESC(max_user_pins, "Most pins that one user may have (default 65536)");

static unsigned int max_user_cards = 2048;
module_param(max_user_cards, uint, 0644);
MODULE_PARM_DESC(max_user_cards,
		 "Most cards that one user's clients may join, added up (default 2048)");

DEFINE_MUTEX(cumoor_ledger_lock); /* see ledger.h */
static LIST_HEAD(accounts);

static u64 machine_bytes(void)
{
	return (u64)totalram_pages() << PAGE_SHIFT;
}

/* No claim counts for more than the machine has, so that none can make a sum wrap. */
static u64 believed(u64 bytes)
{
	return min(bytes, machine_bytes());
}

static void holding_add(struct cumoor_holding *held, struct cumoor_holding more)
{
	held->pins += more.pins;
	held->pinned_bytes += more.pinned_bytes;
	held->charged_bytes += more.charged_bytes;
	held->device_bytes += more.device_bytes;
}

static struct cumoor_sum sum_accounts(bool (*counts)(struct cumoor_account *, void *), void *arg)
{
	struct cumoor_account *account;
	struct cumoor_sum sum = {};

	lockdep_assert_held(&cumoor_ledger_lock);

	list_for_each_entry(account, &accounts, link) {
		if (counts && !counts(account, arg))
			continue;
		sum.clients++;
		sum.cards += account->card_count;
		holding_add(&sum.held, account->held);
		sum.unaccounted_bytes += believed(READ_ONCE(account->claims->unaccounted_bytes));
	}
	return sum;
}

static bool of_user(struct cumoor_account *account, void *uid)
{
	return uid_eq(account->payer, *(kuid_t *)uid);
}

static bool under_memlock(struct cumoor_account *account, void *uid)
{
	return of_user(account, uid) && !cumoor_budget_covers(account->cgroup, NULL);
}

static bool under_cgroup(struct cumoor_account *account, void *cgroup)
{
	return cgroup_is_descendant(account->cgroup, cgroup);
}

struct cgroup *cumoor_get_current_cgroup(void)
{
	struct cgroup *cgroup;

	/* The task can leave a cgroup, and that be removed, between the two steps. */
	rcu_read_lock();
	do {
		cgroup = task_dfl_cgroup(current);
	} while (!cgroup_tryget(cgroup));
	rcu_read_unlock();
	return cgroup;
}

/* Subordinate ids make no more users. But a namespace that root has made holds other people. */
static kuid_t current_payer(void)
{
	kuid_t payer = current_uid();
	struct user_namespace *ns;

	for (ns = current_user_ns(); ns; ns = ns->parent)
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			payer = ns->owner;
	return payer;
}

/* However often the same pages are pinned, this bounds the kernel's arrays of them. */
static struct cumoor_ioc_limit machine_limit(struct cumoor_account *account)
{
	return (struct cumoor_ioc_limit){
		.kind = CUMOOR_LIMIT_MACHINE,
		.limit_bytes = machine_bytes(),
		.used_bytes = cumoor_host_bytes(sum_accounts(of_user, &account->payer).held),
	};
}

static struct cumoor_ioc_limit account_limit(struct cumoor_account *account)
{
	unsigned long memlock = rlimit(RLIMIT_MEMLOCK);
	struct cumoor_ioc_limit limit;

	if (cumoor_budget_tightest(account->cgroup, NULL, &limit))
		return limit;
	if (memlock == RLIM_INFINITY || ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return machine_limit(account);

	return (struct cumoor_ioc_limit){
		.kind = CUMOOR_LIMIT_MEMLOCK,
		.limit_bytes = memlock,
		.used_bytes = cumoor_host_bytes(sum_accounts(under_memlock, &account->payer).held),
	};
}

static int check_limit(struct cumoor_ioc_limit limit, u64 bytes)
{
	if (bytes <= cumoor_limit_room(&limit))
		return 0;
	return limit.kind == CUMOOR_LIMIT_MEMLOCK ? -EPERM : -ENOMEM;
}

static int check_host(struct cumoor_account *account, struct cumoor_holding more)
{
	u64 pins = sum_accounts(of_user, &account->payer).held.pins;
	u64 bytes = cumoor_host_bytes(more);
	int err;

	if (more.pins && pins + more.pins > READ_ONCE(max_user_pins))
		return -ENOSPC;
	if (cumoor_budget_covers(account->cgroup, NULL))
		err = cumoor_budget_check(account->cgroup, NULL, bytes);
	else
		err = check_limit(account_limit(account), bytes);
	return err ?: check_limit(machine_limit(account), bytes);
}

static int check_card(const struct cumoor_card_use *use, u64 bytes)
{
	if (bytes > CUMOOR_MAX_CARD_BYTES - use->bytes)
		return -EOVERFLOW;
	return cumoor_budget_check(use->account->cgroup, use, bytes);
}

/* Whether the budgets of the account's new cgroup have room for all that it brings along. */
static int check_arrival(struct cumoor_account *account)
{
	struct cumoor_card_use *use;

	list_for_each_entry(use, &account->cards, account_link)
		if (use->bytes && check_card(use, 0))
			return -EDQUOT;
	return cumoor_host_bytes(account->held) ? cumoor_budget_check(account->cgroup, NULL, 0) : 0;
}

/* What it brings along may be a peak for any budget of its new cgroup. */
static void note_arrival(struct cumoor_account *account)
{
	struct cumoor_card_use *use;

	list_for_each_entry(use, &account->cards, account_link)
		cumoor_budget_note_peaks(account->cgroup, use);
	cumoor_budget_note_peaks(account->cgroup, NULL);
}

int cumoor_account_open(struct cumoor_account *account, const struct cumoor_stats_area *claims)
{
	int err = 0;

	account->uid = current_uid();
	account->payer = current_payer();
	account->claims = claims;
	INIT_LIST_HEAD(&account->cards);
	init_waitqueue_head(&account->signal_queue);

	mutex_lock(&cumoor_ledger_lock);
	if (sum_accounts(of_user, &account->payer).clients < READ_ONCE(max_user_clients)) {
		account->cgroup = cumoor_get_current_cgroup();
		list_add_tail(&account->link, &accounts);
	} else {
		err = -ENOSPC;
	}
	mutex_unlock(&cumoor_ledger_lock);
	return err;
}

bool cumoor_account_may_join(struct cumoor_account *account)
{
	return account->card_count < CUMOOR_MAX_CARDS &&
	       sum_accounts(of_user, &account->payer).cards < READ_ONCE(max_user_cards);
}

/* What is still held lapses with the account. */
void cumoor_account_close(struct cumoor_account *account)
{
	mutex_lock(&cumoor_ledger_lock);
	cumoor_record_note_end(account);
	cumoor_cards_leave(account);
	list_del(&account->link);
	mutex_unlock(&cumoor_ledger_lock);

	cgroup_put(account->cgroup);
}

static void account_add(struct cumoor_account *account, struct cumoor_card_use *use,
			struct cumoor_holding more)
{
	holding_add(&account->held, more);
	if (use)
		use->bytes += more.device_bytes;
	cumoor_budget_note_peaks(account->cgroup, use);
	cumoor_record_note_peaks(account->cgroup, 0);
}

/*
 * The account follows its owner to another cgroup, but only if all that it holds fits there.
 * Otherwise a refused pin would be a way to carry bytes out of one budget and overfill another.
 */
int cumoor_account_take(struct cumoor_account *account, struct cumoor_card_use *use,
			struct cumoor_holding more)
{
	struct cgroup *cgroup = cumoor_get_current_cgroup();
	int err;

	mutex_lock(&cumoor_ledger_lock);
	swap(account->cgroup, cgroup);
	err = use ? check_card(use, more.device_bytes) : check_host(account, more);
	if (!err && account->cgroup != cgroup) {
		err = check_arrival(account);
		if (!err)
			note_arrival(account);
	}
	if (err)
		swap(account->cgroup, cgroup);
	else
		account_add(account, use, more);

	/* Past memlock the library pins all the same, and may be killed before it calls again. */
	if (err == -EPERM)
		cumoor_record_note_peaks(account->cgroup, believed(cumoor_host_bytes(more)));
	mutex_unlock(&cumoor_ledger_lock);

	cgroup_put(cgroup);
	return err;
}

/* Only charges are the client's own claim, so only they can fail. */
int cumoor_account_return(struct cumoor_account *account, struct cumoor_card_use *use,
			  struct cumoor_holding less)
{
	struct cumoor_holding *held = &account->held;
	int err = 0;

	mutex_lock(&cumoor_ledger_lock);
	if (use ? less.device_bytes <= use->bytes : less.charged_bytes <= held->charged_bytes) {
		held->pins -= less.pins;
		held->pinned_bytes -= less.pinned_bytes;
		held->charged_bytes -= less.charged_bytes;
		held->device_bytes -= less.device_bytes;
		if (use)
			use->bytes -= less.device_bytes;
	} else {
		err = -ERANGE;
	}
	mutex_unlock(&cumoor_ledger_lock);
	return err;
}

/* The limit as cumoor_account_take() would find it, without moving the account. */
struct cumoor_ioc_limit cumoor_account_limit(struct cumoor_account *account)
{
	struct cgroup *cgroup = cumoor_get_current_cgroup();
	struct cumoor_ioc_limit limit;

	mutex_lock(&cumoor_ledger_lock);
	swap(account->cgroup, cgroup);
	limit = account_limit(account);
	swap(account->cgroup, cgroup);
	mutex_unlock(&cumoor_ledger_lock);

	cgroup_put(cgroup);
	return limit;
}

/* The same for a process that has no account. */
struct cumoor_ioc_limit cumoor_caller_limit(void)
{
	struct cumoor_account unopened = { .payer = current_payer() };

	return cumoor_account_limit(&unopened);
}

struct cumoor_holding cumoor_account_held(const struct cumoor_account *account)
{
	struct cumoor_holding held;

	mutex_lock(&cumoor_ledger_lock);
	held = account->held;
	mutex_unlock(&cumoor_ledger_lock);
	return held;
}

void cumoor_account_cgroup_path(const struct cumoor_account *account, char *path, size_t size)
{
	mutex_lock(&cumoor_ledger_lock);
	cgroup_path(account->cgroup, path, size);
	mutex_unlock(&cumoor_ledger_lock);
}

struct cumoor_sum cumoor_ledger_total(void)
{
	struct cumoor_sum sum;

	mutex_lock(&cumoor_ledger_lock);
	sum = sum_accounts(NULL, NULL);
	mutex_unlock(&cumoor_ledger_lock);
	return sum;
}

struct cumoor_sum cumoor_ledger_under(struct cgroup *cgroup)
{
	return sum_accounts(under_cgroup, cgroup);
}

void cumoor_counts_add(struct cumoor_stats_counts *sum, const struct cumoor_account *account)
{
	const struct cumoor_stats_counts *counts = &account->claims->counts;
	size_t i;

	sum->device_refusals += READ_ONCE(counts->device_refusals);
	sum->pinned_refusals += READ_ONCE(counts->pinned_refusals);
	for (i = 0; i < ARRAY_SIZE(sum->moved_bytes); i++)
		sum->moved_bytes[i] += READ_ONCE(counts->moved_bytes[i]);
}

void cumoor_ledger_add_counts(struct cumoor_stats_counts *sum, struct cgroup *cgroup)
{
	struct cumoor_account *account;

	lockdep_assert_held(&cumoor_ledger_lock);

	list_for_each_entry(account, &accounts, link)
		if (under_cgroup(account, cgroup))
			cumoor_counts_add(sum, account);
}
