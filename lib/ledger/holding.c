// SPDX-License-Identifier: MIT
#include "ledger/holding.h"

#include <stdio.h>
#include <string.h>

#include "sys/error.h"
#include "sys/module.h"
#include "sys/size.h"
#include "sys/topology.h"

/* The slices of a card share its address. */
struct card_name card_name(const struct cumoor_device_info *card)
{
	struct card_name name;

	if (!*card->pci)
		snprintf(name.s, sizeof(name.s), "host-%d", card->ordinal);
	else if (strstr(card->name, " MIG "))
		snprintf(name.s, sizeof(name.s), "%s/%s", card->pci, card->uuid);
	else
		snprintf(name.s, sizeof(name.s), "%s", card->pci);
	return name;
}

/* A NULL @card is pinned memory. A percentage is of @size. */
static void add_limit(struct holding *holding, const struct ledger *ledger, const char *card,
		      uint64_t size)
{
	struct ledger_limit text = ledger->table->terms.limits[!card];
	struct holding_limit limit = { .ledger = ledger };

	text.part[sizeof(text.part) - 1] = text.whole[sizeof(text.whole) - 1] = '\0';
	if (!*text.part || size_parse_limit(text.part, size, &limit.bytes) ||
	    size_parse_limit(text.whole, size, &limit.whole))
		return;
	limit.column = card ? ledger_column(ledger, card) : COLUMN_PINNED;
	if (limit.column >= 0)
		holding->limits[holding->count++] = limit;
}

int holding_open(struct holding *holding, const struct cumoor_device_info *card)
{
	struct card_name name = card ? card_name(card) : (struct card_name){ "" };
	int number = card ? module_card_join(name.s, card->memory_bytes) : 0;
	const struct chain *chain = chain_join();
	const struct ledger *ledger;

	if (number < 0)
		return number;
	holding->card = number;
	chain_for_each(ledger, chain)
		if (ledger->row >= 0)
			add_limit(holding, ledger, card ? name.s : NULL,
				  card ? card->memory_bytes : topology_memory());
	return 0;
}

static void uncharge_limits(const struct holding *holding, int count, uint64_t bytes)
{
	for (int i = 0; i < count; i++)
		ledger_add(holding->limits[i].ledger, holding->limits[i].column, -(int64_t)bytes);
}

int holding_charge(struct holding *holding, uint64_t bytes)
{
	int done = 0;

	for (; done < holding->count; done++) {
		const struct holding_limit *limit = &holding->limits[done];

		if (!ledger_charge(limit->ledger, limit->column, bytes, limit->bytes))
			break;
	}
	if (done < holding->count || module_card_charge(holding->card, bytes)) {
		uncharge_limits(holding, done, bytes);
		return fail(-ENOMEM, "the job's %s has no room for %s",
			    done < holding->count ? "limit" : "budget", SIZE(bytes));
	}
	holding->bytes += bytes;
	return 0;
}

void holding_uncharge(struct holding *holding, uint64_t bytes)
{
	holding->bytes -= bytes;
	module_card_uncharge(holding->card, bytes);
	uncharge_limits(holding, holding->count, bytes);
}

static uint64_t lowest_limit(const struct holding *holding, uint64_t budget)
{
	uint64_t lowest = budget;

	for (int i = 0; i < holding->count; i++)
		lowest = min_u64(lowest, holding->limits[i].bytes);
	return lowest;
}

uint64_t holding_limit(const struct holding *holding)
{
	uint64_t budget = UINT64_MAX, used;

	module_card_budget(holding->card, &budget, &used);
	return lowest_limit(holding, budget);
}

/* Of two that leave the same room the outer is named, since only raising that one can help. */
static struct bound tightest(const struct holding *holding, uint64_t budget, uint64_t used)
{
	struct bound bound = { BOUND_NONE, UINT64_MAX, UINT64_MAX, UINT64_MAX, 0 };

	if (budget != UINT64_MAX)
		bound = (struct bound){ BOUND_BUDGET, budget, budget, excess(budget, used),
					excess(used, holding->bytes) };
	for (int i = 0; i < holding->count; i++) {
		const struct holding_limit *limit = &holding->limits[i];
		uint64_t sum = ledger_sum(limit->ledger, limit->column, 0);

		if (excess(limit->bytes, sum) < bound.room)
			bound = (struct bound){ BOUND_COMMAND, limit->bytes, limit->whole,
						excess(limit->bytes, sum),
						excess(sum, holding->bytes) };
	}
	return bound;
}

struct bound holding_bound(const struct holding *holding)
{
	uint64_t budget = UINT64_MAX, used = 0;

	module_card_budget(holding->card, &budget, &used);
	return tightest(holding, budget, used);
}

struct bound holding_peek(const char *card, uint64_t card_bytes, uint64_t *lowest)
{
	const struct chain *chain = chain_get();
	uint64_t budget = UINT64_MAX, used = 0;
	struct holding holding = { 0 };
	const struct ledger *ledger;

	chain_for_each(ledger, chain)
		add_limit(&holding, ledger, card, card_bytes);
	module_card_budget_peek(card, card_bytes, &budget, &used);
	*lowest = lowest_limit(&holding, budget);
	return tightest(&holding, budget, used);
}
