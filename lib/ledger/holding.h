/* SPDX-License-Identifier: MIT */
/*
 * What this process holds of one card, or of pinned memory, under the bounds that it shares with
 * other processes: the limits of its commands, and the kernel module's budgets for the card.
 * Budgets for pins are charged with the pins themselves. No call here takes a lock or waits.
 */
#ifndef CUMOOR_LEDGER_HOLDING_H
#define CUMOOR_LEDGER_HOLDING_H

#include "ledger/chain.h"

/* One command's limit on it. */
struct holding_limit {
	const struct ledger *ledger;
	int column;
	uint64_t bytes, whole;
};

/* Only `bytes` changes once it is open. */
struct holding {
	_Atomic uint64_t bytes;
	int card; /* the kernel module's number for it, or 0 */
	int count;
	struct holding_limit limits[CHAIN_LENGTH];
};

/* The bound that leaves the least room. */
struct bound {
	enum {
		BOUND_NONE,
		BOUND_COMMAND,
		BOUND_BUDGET,
	} kind;
	uint64_t limit;	 /* UINT64_MAX for none */
	uint64_t whole;	 /* of a command: what a plan divided among ranks to get the limit */
	uint64_t room;	 /* likewise UINT64_MAX */
	uint64_t others; /* what the other processes hold of it */
};

struct card_name {
	char s[80];
};

/* The same in every process, however each numbers its cards. As a rule it is the PCI address. */
struct card_name card_name(const struct cumoor_device_info *card);

/* A NULL @card is pinned memory. Fails if a budget may apply, but cannot be charged. */
int holding_open(struct holding *holding, const struct cumoor_device_info *card);

/* All or nothing. -ENOMEM if a bound has no room. */
int holding_charge(struct holding *holding, uint64_t bytes);
void holding_uncharge(struct holding *holding, uint64_t bytes);

/* The lowest limit or budget; UINT64_MAX for none. An admin may change a budget at any time. */
uint64_t holding_limit(const struct holding *holding);

struct bound holding_bound(const struct holding *holding);

/* Those two answers for the name of a @card, in a process that holds nothing and may still fork. */
struct bound holding_peek(const char *card, uint64_t card_bytes, uint64_t *lowest);

#endif
