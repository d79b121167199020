// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Anyone may send, so the rate is bounded where a signal arrives. No number of senders can then
 * disturb a client more often, and none can use up the turn of another.
 */
#include <linux/cgroup.h>
#include <linux/jiffies.h>

#include "budget.h"
#include "card.h"
#include "client.h"
#include "signals.h"

static bool signal_is_within(const struct cumoor_card_use *use, unsigned int ms)
{
	return time_is_after_jiffies64(use->signal_jiffies + msecs_to_jiffies(ms));
}

/* Returns whether its answer is worth waiting for. */
static bool signal_one(struct cumoor_card_use *use)
{
	lockdep_assert_held(&cumoor_ledger_lock);

	if (use->signal == CUMOOR_SIGNAL_NONE) {
		if (signal_is_within(use, CUMOOR_SIGNAL_REST_MS))
			return false;
		use->signal = CUMOOR_SIGNAL_SENT;
		use->signal_jiffies = get_jiffies_64();
		WRITE_ONCE(use->account->signalled, true);
		wake_up_interruptible(&use->account->signal_queue);
	}
	return signal_is_within(use, CUMOOR_SIGNAL_PATIENCE_MS);
}

int cumoor_signal_send(const struct cumoor_card_use *sender, bool within_budget)
{
	struct cumoor_budget *budget = NULL;
	struct cumoor_ioc_limit limit;
	struct cumoor_card_use *use;
	bool awaited = false;

	mutex_lock(&cumoor_ledger_lock);
	if (within_budget)
		budget = cumoor_budget_tightest(sender->account->cgroup, sender, &limit);
	list_for_each_entry(use, &sender->card->uses, card_link) {
		if (use == sender || !use->bytes || !use->account->listens)
			continue;
		if (!within_budget ||
		    (budget && cumoor_entry_covers(&budget->entry, use->account->cgroup)))
			awaited |= signal_one(use);
	}
	mutex_unlock(&cumoor_ledger_lock);
	return awaited ? -EINPROGRESS : 0;
}

u64 cumoor_signals_take(struct cumoor_account *account)
{
	struct cumoor_card_use *use;
	u64 cards = 0;

	mutex_lock(&cumoor_ledger_lock);
	account->listens = true;
	WRITE_ONCE(account->signalled, false);
	list_for_each_entry(use, &account->cards, account_link) {
		if (use->signal == CUMOOR_SIGNAL_TAKEN) {
			use->signal = CUMOOR_SIGNAL_NONE;
			use->signal_jiffies = get_jiffies_64();
		} else if (use->signal == CUMOOR_SIGNAL_SENT) {
			use->signal = CUMOOR_SIGNAL_TAKEN;
			cards |= BIT_ULL(use->number - 1);
		}
	}
	mutex_unlock(&cumoor_ledger_lock);
	return cards;
}

/* The queue's own lock orders a sender's store against this load, or else it wakes the caller. */
__poll_t cumoor_signals_poll(struct file *file, struct poll_table_struct *table)
{
	struct cumoor_client *client = cumoor_client_of(file);

	if (IS_ERR(client))
		return EPOLLERR;

	poll_wait(file, &client->account.signal_queue, table);
	return READ_ONCE(client->account.signalled) ? EPOLLIN | EPOLLRDNORM : 0;
}
