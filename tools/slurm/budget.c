// SPDX-License-Identifier: MIT
#include "budget.h"

#include <string.h>

struct search {
	const char *cgroup;
	uint64_t bytes;
	bool bounded; /* by that or less, already */
};

static int note_bound(const char *cgroup, uint64_t limit, uint64_t used, void *data)
{
	struct search *search = data;

	if (!strcmp(cgroup, search->cgroup) && limit <= search->bytes)
		search->bounded = true;
	return 0;
}

/*
 * Every task comes here, and must not undo what another step, or an admin, lowers. So it writes
 * only to lower: what it has read may be stale by then.
 */
const char *budget_impose_on_pins(const struct job *job, uint64_t bytes)
{
	struct search search = { job->cgroup, bytes, false };

	if (cumoor_budgets_walk(note_bound, &search) ||
	    (!search.bounded && cumoor_budget_set(job->folder, bytes)))
		return cumoor_error();
	return NULL;
}

/* An earlier step may have known of no shards, as under --gres=none, and have set too much. */
const char *budget_impose_on_cards(const struct job *job, uint64_t bytes, double share)
{
	int err = cumoor_card_budget_set(job->folder, NULL, bytes, share, CUMOOR_BUDGET_LOWER_ONLY);

	return err ? cumoor_error() : NULL;
}
