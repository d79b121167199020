// SPDX-License-Identifier: GPL-2.0 OR MIT
/* budgets/N/, and clients/ID/cards/N/, where a client's user sees the budget that binds it. */
#include <linux/cgroup.h>

#include "../budget.h"
#include "../card.h"
#include "../client.h"
#include "dir.h"
#include "sysfs.h"

static ssize_t show_number(const struct cumoor_subject *subject, const struct cumoor_file *file,
			   char *buf)
{
	u64 number;

	mutex_lock(&cumoor_ledger_lock);
	number = *(const u64 *)(subject->item + file->offset);
	mutex_unlock(&cumoor_ledger_lock);
	return sysfs_emit(buf, "%llu\n", number);
}

static ssize_t budget_show_cgroup(const struct cumoor_subject *subject,
				  const struct cumoor_file *file, char *buf)
{
	const struct cumoor_budget *budget = subject->item;

	cgroup_path(budget->entry.cgroup, buf, PAGE_SIZE);
	return cumoor_finish_text(buf);
}

static ssize_t budget_show_card(const struct cumoor_subject *subject,
				const struct cumoor_file *file, char *buf)
{
	const struct cumoor_budget *budget = subject->item;

	strscpy(buf, *budget->card ? budget->card : "pinned", sizeof(budget->card));
	return cumoor_finish_text(buf);
}

static ssize_t budget_show_used(const struct cumoor_subject *subject,
				const struct cumoor_file *file, char *buf)
{
	u64 bytes;

	mutex_lock(&cumoor_ledger_lock);
	bytes = cumoor_budget_used_bytes(subject->item);
	mutex_unlock(&cumoor_ledger_lock);
	return sysfs_emit(buf, "%llu\n", bytes);
}

static struct attribute *budget_files[] = {
	CUMOOR_FILE("cgroup", budget_show_cgroup),
	CUMOOR_FILE("card", budget_show_card),
	CUMOOR_FILE("used_bytes", budget_show_used),
	CUMOOR_FIELD("limit_bytes", show_number, struct cumoor_budget, limit_bytes),
	CUMOOR_FIELD("share_ppm", show_number, struct cumoor_budget, share_ppm),
	CUMOOR_FIELD("peak_bytes", show_number, struct cumoor_budget, peak_bytes),
	CUMOOR_FIELD("refusals", show_number, struct cumoor_budget, refusals),
	NULL,
};

int cumoor_sysfs_add_budget(struct cumoor_budget *budget)
{
	struct cumoor_subject subject = { .item = budget,
					  .access = cumoor_sysfs_access(GLOBAL_ROOT_UID) };
	static u64 last_id;
	struct kobject *dir;

	lockdep_assert_held(&cumoor_entries_lock);

	dir = cumoor_dir_add(&budget->entry.dirs, cumoor_budgets_dir, budget_files, &subject,
			     "%llu", ++last_id);
	return PTR_ERR_OR_ZERO(dir);
}

static ssize_t card_show_name(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf)
{
	const struct cumoor_card_use *use = subject->item;

	strscpy(buf, use->card->name, sizeof(use->card->name));
	return cumoor_finish_text(buf);
}

static ssize_t card_show_budget(const struct cumoor_subject *subject,
				const struct cumoor_file *file, char *buf)
{
	struct cumoor_ioc_limit limit = { .limit_bytes = U64_MAX };
	const struct cumoor_card_use *use = subject->item;

	mutex_lock(&cumoor_ledger_lock);
	cumoor_budget_tightest(use->account->cgroup, use, &limit);
	mutex_unlock(&cumoor_ledger_lock);
	return sysfs_emit(buf, "%llu\n", *(u64 *)((void *)&limit + file->offset));
}

static struct attribute *card_files[] = {
	CUMOOR_FILE("name", card_show_name),
	CUMOOR_FIELD("charged_bytes", show_number, struct cumoor_card_use, bytes),
	CUMOOR_FIELD("budget_bytes", card_show_budget, struct cumoor_ioc_limit, limit_bytes),
	CUMOOR_FIELD("budget_used_bytes", card_show_budget, struct cumoor_ioc_limit, used_bytes),
	NULL,
};

int cumoor_sysfs_add_card(struct cumoor_client *client, const struct cumoor_card_use *use)
{
	struct cumoor_subject subject = { .item = use };
	struct kobject *dir;
	LIST_HEAD(dirs);

	lockdep_assert_held(&client->dirs_lock);

	dir = cumoor_dir_add(&dirs, client->cards_dir, card_files, &subject, "%u", use->number);
	if (IS_ERR(dir))
		cumoor_dirs_remove(&dirs);
	else
		list_splice(&dirs, &client->dirs);
	return PTR_ERR_OR_ZERO(dir);
}
