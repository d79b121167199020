// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/cgroup.h>
#include <linux/slab.h>

#include "budget.h"
#include "card.h"
#include "client.h"
#include "sysfs/sysfs.h"

static LIST_HEAD(cards);

bool cumoor_card_is_part_of(const struct cumoor_card *card, const char *name)
{
	size_t length = str_has_prefix(card->name, name);

	return !*card->name || (length && (!card->name[length] || card->name[length] == '/'));
}

u64 cumoor_card_bytes(const struct cumoor_card *card, struct cgroup *cgroup)
{
	struct cumoor_card_use *use;
	u64 bytes = 0;

	lockdep_assert_held(&cumoor_ledger_lock);

	list_for_each_entry(use, &card->uses, card_link)
		if (cgroup_is_descendant(use->account->cgroup, cgroup))
			bytes += use->bytes;
	return bytes;
}

u64 cumoor_cards_bytes(const char *name, struct cgroup *cgroup)
{
	struct cumoor_card *card;
	u64 bytes = 0;

	list_for_each_entry(card, &cards, link)
		if (cumoor_card_is_part_of(card, name))
			bytes += cumoor_card_bytes(card, cgroup);
	return bytes;
}

u64 cumoor_cards_most_bytes(struct cgroup *cgroup)
{
	struct cumoor_card *card;
	u64 bytes = 0;

	list_for_each_entry(card, &cards, link)
		bytes = max(bytes, cumoor_card_bytes(card, cgroup));
	return bytes;
}

static struct cumoor_card *card_find(const char *name)
{
	struct cumoor_card *card;

	lockdep_assert_held(&cumoor_ledger_lock);

	list_for_each_entry(card, &cards, link)
		if (!strcmp(card->name, name))
			return card;
	return NULL;
}

static void card_init(struct cumoor_card *card, const char *name)
{
	strscpy(card->name, name, sizeof(card->name));
	INIT_LIST_HEAD(&card->uses);
}

/* The caller's tightest budget, if it were to use the card. */
struct cumoor_ioc_limit cumoor_card_limit(const char *name, u64 size_bytes)
{
	struct cgroup *cgroup = cumoor_get_current_cgroup();
	struct cumoor_card_use use = { .size_bytes = size_bytes };
	struct cumoor_ioc_limit limit = {};
	struct cumoor_card unused;

	card_init(&unused, name);
	mutex_lock(&cumoor_ledger_lock);
	use.card = card_find(name) ?: &unused;
	cumoor_budget_tightest(cgroup, &use, &limit);
	mutex_unlock(&cumoor_ledger_lock);

	cgroup_put(cgroup);
	return limit;
}

/* If the card is new, this takes @spare for it, and leaves NULL there. */
static int use_enter(struct cumoor_card_use *use, const char *name, struct cumoor_card **spare)
{
	if (!cumoor_account_may_join(use->account))
		return -ENOSPC;
	use->card = card_find(name);
	if (!use->card) {
		swap(use->card, *spare);
		card_init(use->card, name);
		list_add_tail(&use->card->link, &cards);
	}
	list_add_tail(&use->card_link, &use->card->uses);
	use->account->card_count++;
	return 0;
}

static struct cumoor_card_use *use_create(struct cumoor_account *account,
					  const struct cumoor_ioc_card_join *join)
{
	struct cumoor_card_use *use = kzalloc(sizeof(*use), GFP_KERNEL_ACCOUNT);
	struct cumoor_card *spare = kzalloc(sizeof(*spare), GFP_KERNEL_ACCOUNT);
	int err = -ENOMEM;

	if (use && spare) {
		use->account = account;
		INIT_LIST_HEAD(&use->account_link);
		use->number = join->card;
		use->size_bytes = join->size_bytes;

		mutex_lock(&cumoor_ledger_lock);
		err = use_enter(use, join->name, &spare);
		mutex_unlock(&cumoor_ledger_lock);
	}
	kfree(spare);
	if (!err)
		return use;
	kfree(use);
	return ERR_PTR(err);
}

static void use_destroy(struct cumoor_card_use *use)
{
	lockdep_assert_held(&cumoor_ledger_lock);

	use->account->card_count--;
	list_del(&use->account_link);
	list_del(&use->card_link);
	if (list_empty(&use->card->uses)) {
		list_del(&use->card->link);
		kfree(use->card);
	}
	kfree(use);
}

/* Other threads can find a use only through its account, so that comes when nothing can fail. */
static int client_add_use(struct cumoor_client *client, const struct cumoor_ioc_card_join *join)
{
	struct cumoor_card_use *use = use_create(&client->account, join);
	int err;

	if (IS_ERR(use))
		return PTR_ERR(use);

	err = cumoor_sysfs_add_card(client, use);
	mutex_lock(&cumoor_ledger_lock);
	if (err)
		use_destroy(use);
	else
		list_add_tail(&use->account_link, &client->account.cards);
	mutex_unlock(&cumoor_ledger_lock);
	return err;
}

/* Only a join adds to the account's list, so dirs_lock is enough to read that here. */
int cumoor_card_join(struct cumoor_client *client, struct cumoor_ioc_card_join *join)
{
	struct cumoor_card_use *use;
	int err = 0;

	mutex_lock(&client->dirs_lock);
	join->card = 1;
	list_for_each_entry(use, &client->account.cards, account_link) {
		if (!strcmp(use->card->name, join->name))
			goto unlock;
		join->card++;
	}
	err = client_add_use(client, join);
unlock:
	mutex_unlock(&client->dirs_lock);
	return err;
}

struct cumoor_card_use *cumoor_card_use_of(struct cumoor_account *account, u32 number)
{
	struct cumoor_card_use *use, *found = NULL;

	mutex_lock(&cumoor_ledger_lock);
	list_for_each_entry(use, &account->cards, account_link)
		if (use->number == number)
			found = use;
	mutex_unlock(&cumoor_ledger_lock);
	return found;
}

void cumoor_cards_leave(struct cumoor_account *account)
{
	struct cumoor_card_use *use, *next;

	list_for_each_entry_safe(use, next, &account->cards, account_link)
		use_destroy(use);
}
