/* SPDX-License-Identifier: MIT */
/*
 * The ledger of one command: a memfd that all of its processes map. It is a table with a row for
 * each process and a column for each card.
 *
 * Nothing in it is ever locked against another process, so one that is stopped or killed at any
 * point holds nobody up. A process writes only its own row, and the row counts only while the
 * process has a file lock on it. The kernel drops that at exit, exec and SIGKILL.
 */
#ifndef CUMOOR_LEDGER_LEDGER_H
#define CUMOOR_LEDGER_LEDGER_H

#include <stdatomic.h>

#include "cumoor.h"
#include "sys/util.h"

#define LEDGER_ROWS 1024
#define LEDGER_COLUMNS 128

/* The first two are what the driver has really given, for the record. Limits bound the others. */
enum {
	COLUMN_ALL_CARDS,
	COLUMN_ALL_PINNED,
	COLUMN_PINNED,
	COLUMN_FIRST_CARD,
};

/* As the variables spell them. Both are empty if nobody has set the limit. */
struct ledger_limit {
	char part[32];	/* the command's */
	char whole[32]; /* what a plan divided among ranks to get that */
};

/* What is fixed before the command starts. Arrays of two are for the cards, and pinned memory. */
struct ledger_terms {
	char job[64]; /* the scheduler's */
	struct ledger_limit limits[2];
};

/* All accesses are sequentially consistent, which ledger_charge() relies on. */
struct ledger_table {
	struct ledger_terms terms;
	_Atomic uint64_t peaks[2], moved[CUMOOR_DIRECTIONS];
	_Atomic int64_t refusals[2];
	_Atomic uint32_t processes, exited;
	_Atomic uint32_t rows_used;
	_Atomic uint64_t cards[LEDGER_COLUMNS]; /* a hash of each one's name; 0 while it is free */
	_Atomic uint64_t rows[LEDGER_ROWS][LEDGER_COLUMNS];
};

/* One process's handle. */
struct ledger {
	uint64_t id;
	int number;	 /* of the descriptor that the command inherits */
	int fd;		 /* holds no lock, so a forked child may keep it */
	_Atomic int row; /* -1 until it has joined; another thread may be reading meanwhile */
	struct ledger_table *table;
};

/* Its `fd` is its `number`, and is closed on exec until the caller says otherwise. */
int ledger_create(struct ledger *ledger, const struct ledger_terms *terms);

/* Given its `id` and `number`, find it among this user's processes on this machine. */
int ledger_open(struct ledger *ledger);
void ledger_close(struct ledger *ledger);

/* Take a row for the rest of the process's life. A forked child has no part in it. */
int ledger_join(struct ledger *ledger);

/* -1 if all are taken. */
int ledger_column(const struct ledger *ledger, const char *card);

/* What the living hold together. If that is at most @enough, the answer may be up to @enough. */
uint64_t ledger_sum(const struct ledger *ledger, int column, uint64_t enough);

/* Add to this process's row, unless the column would then be over @limit. */
bool ledger_charge(const struct ledger *ledger, int column, uint64_t bytes, uint64_t limit);

static inline void ledger_add(const struct ledger *ledger, int column, int64_t change)
{
	ledger->table->rows[ledger->row][column] += change;
}

#endif
