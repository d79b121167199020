// SPDX-License-Identifier: MIT
/* The ledger that a plan makes for its command, inside those of the commands around it. */

#include <stdio.h>
#include <string.h>

#include "launch/planner.h"
#include "ledger/record.h"
#include "sys/error.h"

/* Limits that are merely inherited are held already, and only a record needs one more ledger. */
static bool is_needed(const struct ledger_terms *terms, const struct chain *outer)
{
	static const struct ledger_terms none;
	const struct ledger_terms *held =
		outer->count ? &outer->ledgers[outer->count - 1].table->terms : &none;

	if (memcmp(terms->limits, held->limits, sizeof(terms->limits)) != 0)
		return true;
	return (settings.summary || settings.record) && outer->count < CHAIN_LENGTH;
}

static int chain_extend(struct planner *planner, struct chain *chain)
{
	int err;

	if (chain->count == CHAIN_LENGTH)
		return fail(-EMLINK, "limits cannot be nested more than %d deep", CHAIN_LENGTH);
	snprintf(planner->terms.job, sizeof(planner->terms.job), "%s", job_scheduled());
	err = ledger_create(&planner->ledger, &planner->terms);
	if (err)
		return err;
	planner->plan.ledger = planner->ledger.fd;
	/* Only to be named: the plan closes it. */
	chain->ledgers[chain->count++] = (struct ledger){ .id = planner->ledger.id,
							  .number = planner->ledger.number,
							  .fd = -1 };
	return 0;
}

int ledger_export(struct planner *planner)
{
	struct chain_text text;
	struct chain chain;
	int err;

	chain_open(&chain);
	err = is_needed(&planner->terms, &chain) ? chain_extend(planner, &chain) : 0;
	text = chain_format(&chain);
	chain_close(&chain);
	if (strcmp(text.s, secure_getenv(CHAIN_VARIABLE) ?: "") != 0)
		lines_add(&planner->environment, CHAIN_VARIABLE "=%s", text.s);
	return err;
}

int cumoor_plan_record(const struct cumoor_plan *plan, struct cumoor_record *record)
{
	if (!plan)
		return fail_null();
	if (plan->ledger < 0)
		return fail(-ENOENT, "the plan has no ledger: CUMOOR_SUMMARY=on gives it one");
	return record_read(&container_of(plan, struct planner, plan)->ledger, record);
}
