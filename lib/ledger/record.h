/* SPDX-License-Identifier: MIT */
/*
 * The record of a command, and of a job. Each event goes into it as it happens, in memory that
 * outlives the process, so nothing is lost to abort() or SIGKILL. These need the library started.
 */
#ifndef CUMOOR_LEDGER_RECORD_H
#define CUMOOR_LEDGER_RECORD_H

#include "ledger/ledger.h"

/* The driver has given this much more memory, or taken it back. */
void record_held(bool pinned, int64_t change);
void record_refusals(bool pinned, int change);
void record_moved(enum cumoor_direction direction, uint64_t bytes);

int record_read(const struct ledger *ledger, struct cumoor_record *record);

#endif
