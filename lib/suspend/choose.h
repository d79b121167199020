/* SPDX-License-Identifier: MIT */
/* Which blocks and pages a move concerns. The account is locked for all of these. */
#ifndef CUMOOR_SUSPEND_CHOOSE_H
#define CUMOOR_SUSPEND_CHOOSE_H

#include "pool/pending.h"
#include "suspend/move.h"

/* Refuse blocks that cannot be suspended. Else add the bytes that must be kept to @kept. */
int choose_check(const struct move *move, uint64_t *kept);

/*
 * Mark the blocks as leaving, list the pages on which nothing else is running, and park what is
 * free there. After a failure the caller undoes what has been done.
 */
int choose_leaving(struct move *move);

/* List the absent pages that the blocks need, and mark them as moving. */
int choose_returning(struct move *move);

/* Put the move's blocks that are in the state @from into the state @to. */
void choose_change(const struct move *move, enum suspension from, enum suspension to);

#endif
