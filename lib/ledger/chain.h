/* SPDX-License-Identifier: MIT */
/* The ledgers of the commands that a process is a part of. It is charged in all of them. */
#ifndef CUMOOR_LEDGER_CHAIN_H
#define CUMOOR_LEDGER_CHAIN_H

#include "ledger/ledger.h"

/* "NUMBER:ID" for each, with commas between, and the outermost first. */
#define CHAIN_VARIABLE "CUMOOR_LEDGER"
#define CHAIN_LENGTH 16

struct chain {
	int count;
	bool broken; /* the variable's last one cannot be found from here */
	struct ledger ledgers[CHAIN_LENGTH];
};

struct chain_text {
	char s[CHAIN_LENGTH * 32];
};

#define chain_for_each(ledger, chain) \
	for ((ledger) = (chain)->ledgers; (ledger) < (chain)->ledgers + (chain)->count; (ledger)++)

/* Those that the variable names, less any of another machine or another scheduler's job. */
void chain_open(struct chain *chain);
void chain_close(struct chain *chain);
struct chain_text chain_format(const struct chain *chain);

/* This process's, to read. It may still fork. */
const struct chain *chain_get(void);

/* The same, once the library has started. The process has a row wherever `row` says so. */
const struct chain *chain_join(void);

/* Equal in all processes under one outermost command; 0 outside any. */
uint64_t chain_family(void);

#endif
