// SPDX-License-Identifier: MIT
#include "ledger/chain.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "sys/error.h"
#include "sys/limit.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/rank.h"
#include "sys/settings.h"

static pthread_once_t opened = PTHREAD_ONCE_INIT, joined = PTHREAD_ONCE_INIT;
static struct chain own;

/* A job that a command submits inherits the variable, but is no part of the command. */
static bool is_of_this_job(const struct ledger *ledger)
{
	const struct ledger_terms *terms = &ledger->table->terms;

	return !strncmp(terms->job, job_scheduled(), sizeof(terms->job) - 1);
}

void chain_open(struct chain *chain)
{
	const char *text = secure_getenv(CHAIN_VARIABLE) ?: "";

	*chain = (struct chain){ 0 };
	while (*text && chain->count < CHAIN_LENGTH) {
		struct ledger *ledger = &chain->ledgers[chain->count];
		char *end;

		ledger->number = (int)strtol(text, &end, 10);
		ledger->id = strtoull(end + (*end == ':'), &end, 16);
		text = end + strcspn(end, ",");
		text += *text == ',';
		chain->broken = ledger_open(ledger);
		if (!chain->broken && is_of_this_job(ledger))
			chain->count++;
		else
			ledger_close(ledger);
	}
}

void chain_close(struct chain *chain)
{
	while (chain->count)
		ledger_close(&chain->ledgers[--chain->count]);
}

struct chain_text chain_format(const struct chain *chain)
{
	struct chain_text text = { "" };
	const struct ledger *ledger;
	size_t length = 0;

	chain_for_each(ledger, chain)
		length += snprintf(text.s + length, sizeof(text.s) - length, "%s%d:%016" PRIx64,
				   length ? "," : "", ledger->number, ledger->id);
	return text;
}

static void open_own(void)
{
	chain_open(&own);
}

const struct chain *chain_get(void)
{
	pthread_once(&opened, open_own);
	return &own;
}

static void note_exit(void)
{
	const struct ledger *ledger;

	chain_for_each(ledger, &own)
		ledger->table->exited += ledger->row >= 0;
}

static void join_own(void)
{
	struct ledger *ledger;
	bool limited;

	settings_lock();
	limited = limit_is_set(false) || limit_is_set(true);
	settings_unlock();
	if (chain_get()->broken && limited)
		log_message("this process has its limits to itself: the ledger that " CHAIN_VARIABLE
			    " names is on another machine, or out of its sight. Start it with a "
			    "`cumoor run` of its own");
	chain_for_each(ledger, &own) {
		int err = ledger_join(ledger);

		if (err)
			log_message("this process is not counted with the command's others, since "
				    "it cannot join their ledger: %s",
				    strerror(-err));
	}
	process_at_exit(EXIT_LEDGER, note_exit);
}

const struct chain *chain_join(void)
{
	pthread_once(&joined, join_own);
	return &own;
}

uint64_t chain_family(void)
{
	return chain_get()->count ? own.ledgers[0].id : 0;
}
