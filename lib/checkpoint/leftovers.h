/* SPDX-License-Identifier: MIT */
/* Removing what killed and failed saves have left, and ranks' saves that nobody will commit. */
#ifndef CUMOOR_CHECKPOINT_LEFTOVERS_H
#define CUMOOR_CHECKPOINT_LEFTOVERS_H

#include "checkpoint/rank_info.h"

/* As a save begins, and on only one of its ranks. @own is NULL if it has none. */
void leftovers_tidy(struct draft *draft, const struct rank_info *own);

/* After a commit: the ranks' saves that were begun before its own, at @started_ns. */
void leftovers_drop_older(const struct draft *draft, uint64_t started_ns);

/*
 * If @err is a full disk, also remove what is only likely to be dead, and wait for deletions.
 * It is then true, once for a draft: the step that failed is worth another try.
 */
bool leftovers_make_room(struct draft *draft, int err);

/* draft_open(), even on a disk that leftovers have filled to the last block. */
int draft_open_making_room(struct draft *draft, const char *folder);

#endif
