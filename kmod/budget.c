// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/cgroup.h>
#include <linux/math64.h>

#include "budget.h"
#include "card.h"
#include "ledger.h"
#include "sysfs/sysfs.h"

#define for_each_budget(budget) list_for_each_entry(budget, &cumoor_budgets, entry.link)

atomic64_t cumoor_budget_refusals;

static bool is_per_card(const struct cumoor_budget *budget)
{
	return !strcmp(budget->card, CUMOOR_EACH_CARD);
}

static bool budget_applies(const struct cumoor_budget *budget, struct cgroup *cgroup,
			   const struct cumoor_card_use *use)
{
	lockdep_assert_held(&cumoor_ledger_lock);

	if (!cumoor_entry_covers(&budget->entry, cgroup))
		return false;
	if (!use || !*budget->card)
		return !use && !*budget->card;
	return is_per_card(budget) || cumoor_card_is_part_of(use->card, budget->card);
}

u64 cumoor_budget_used_bytes(const struct cumoor_budget *budget)
{
	struct cgroup *cgroup = budget->entry.cgroup;

	if (!*budget->card)
		return cumoor_host_bytes(cumoor_ledger_under(cgroup).held);
	if (is_per_card(budget))
		return cumoor_cards_most_bytes(cgroup);
	return cumoor_cards_bytes(budget->card, cgroup);
}

/* The figures of a budget that applies. */
static struct cumoor_ioc_limit budget_limit(const struct cumoor_budget *budget,
					    const struct cumoor_card_use *use)
{
	struct cumoor_ioc_limit limit = { budget->limit_bytes, .kind = CUMOOR_LIMIT_BUDGET };

	if (budget->share_ppm < CUMOOR_WHOLE_CARD) {
		u64 share = mul_u64_u32_div(use->size_bytes, budget->share_ppm, CUMOOR_WHOLE_CARD);

		limit.limit_bytes = min(share, budget->limit_bytes);
	}
	if (is_per_card(budget))
		limit.used_bytes = cumoor_card_bytes(use->card, budget->entry.cgroup);
	else
		limit.used_bytes = cumoor_budget_used_bytes(budget);
	return limit;
}

bool cumoor_budget_covers(struct cgroup *cgroup, const struct cumoor_card_use *use)
{
	struct cumoor_budget *budget;

	for_each_budget(budget)
		if (budget_applies(budget, cgroup, use))
			return true;
	return false;
}

struct cumoor_budget *cumoor_budget_tightest(struct cgroup *cgroup,
					     const struct cumoor_card_use *use,
					     struct cumoor_ioc_limit *tightest)
{
	struct cumoor_budget *budget, *found = NULL;
	struct cumoor_ioc_limit limit;

	for_each_budget(budget) {
		if (!budget_applies(budget, cgroup, use))
			continue;
		limit = budget_limit(budget, use);
		if (!found || cumoor_limit_room(&limit) < cumoor_limit_room(tightest)) {
			*tightest = limit;
			found = budget;
		}
	}
	return found;
}

/* A budget that is overfull refuses even 0 bytes. */
int cumoor_budget_check(struct cgroup *cgroup, const struct cumoor_card_use *use, u64 more_bytes)
{
	struct cumoor_budget *budget;
	struct cumoor_ioc_limit limit;
	int err = 0;

	for_each_budget(budget) {
		if (!budget_applies(budget, cgroup, use))
			continue;
		limit = budget_limit(budget, use);
		if (limit.used_bytes > limit.limit_bytes ||
		    more_bytes > cumoor_limit_room(&limit)) {
			budget->refusals++;
			err = -EDQUOT;
		}
	}
	if (err)
		atomic64_inc(&cumoor_budget_refusals);
	return err;
}

void cumoor_budget_note_peaks(struct cgroup *cgroup, const struct cumoor_card_use *use)
{
	struct cumoor_budget *budget;

	for_each_budget(budget)
		if (budget_applies(budget, cgroup, use))
			budget->peak_bytes = max_t(u64, budget->peak_bytes,
						   budget_limit(budget, use).used_bytes);
}

static struct cumoor_budget *budget_find(struct cgroup *cgroup, const char *card)
{
	struct cumoor_budget *budget;

	lockdep_assert_held(&cumoor_entries_lock);

	for_each_budget(budget)
		if (budget->entry.cgroup == cgroup && !strcmp(budget->card, card))
			return budget;
	return NULL;
}

static void budget_update(struct cumoor_budget *budget,
			  const struct cumoor_ioc_card_budget *request)
{
	bool replace = !(request->flags & CUMOOR_BUDGET_KEEP_LOWER);

	mutex_lock(&cumoor_ledger_lock);
	if (replace || request->limit_bytes < budget->limit_bytes)
		budget->limit_bytes = request->limit_bytes;
	if (replace || request->share_ppm < budget->share_ppm)
		budget->share_ppm = request->share_ppm;
	budget->peak_bytes = max(budget->peak_bytes, cumoor_budget_used_bytes(budget));
	mutex_unlock(&cumoor_ledger_lock);
}

static int budget_create(struct cgroup *cgroup, const struct cumoor_ioc_card_budget *request)
{
	struct cumoor_budget *budget = cumoor_entry_create(cgroup, sizeof(*budget));
	int err;

	if (!budget)
		return -ENOMEM;

	strscpy(budget->card, request->card, sizeof(budget->card));
	budget->limit_bytes = U64_MAX;
	budget->share_ppm = CUMOOR_WHOLE_CARD;
	budget_update(budget, request);
	err = cumoor_sysfs_add_budget(budget);
	if (err)
		cumoor_entry_destroy(&budget->entry);
	else
		cumoor_entry_add(&budget->entry, &cumoor_budgets);
	return err;
}

int cumoor_budget_set(struct cgroup *cgroup, const struct cumoor_ioc_card_budget *request)
{
	struct cumoor_budget *budget;
	int err = 0;

	cumoor_entries_lock_pruned();
	budget = budget_find(cgroup, request->card);
	if (budget)
		budget_update(budget, request);
	else
		err = budget_create(cgroup, request);
	mutex_unlock(&cumoor_entries_lock);
	return err;
}

int cumoor_budget_remove(struct cgroup *cgroup, const struct cumoor_ioc_card_budget *request)
{
	struct cumoor_budget *budget;
	int err = -ENOENT;

	cumoor_entries_lock_pruned();
	budget = budget_find(cgroup, request->card);
	if (budget) {
		cumoor_entry_destroy(&budget->entry);
		err = 0;
	}
	mutex_unlock(&cumoor_entries_lock);
	return err;
}

static struct cumoor_budget *pin_budget_after(u64 id)
{
	struct cumoor_budget *budget, *next = NULL;

	for_each_budget(budget) {
		u64 its_id = cgroup_id(budget->entry.cgroup);

		if (*budget->card || its_id <= id)
			continue;
		if (!next || its_id < cgroup_id(next->entry.cgroup))
			next = budget;
	}
	return next;
}

int cumoor_budget_next(struct cumoor_ioc_budget_next *next)
{
	struct cumoor_budget *budget;
	int err = -ENOENT;

	cumoor_entries_prune();
	mutex_lock(&cumoor_ledger_lock);
	budget = pin_budget_after(next->cgroup_id);
	if (budget) {
		next->cgroup_id = cgroup_id(budget->entry.cgroup);
		next->limit_bytes = budget->limit_bytes;
		next->used_bytes = cumoor_budget_used_bytes(budget);
		cgroup_path(budget->entry.cgroup, next->path, sizeof(next->path));
		err = 0;
	}
	mutex_unlock(&cumoor_ledger_lock);
	return err;
}
