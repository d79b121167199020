/* SPDX-License-Identifier: MIT */
/* Keeping pages' contents: in pageable host memory while that has room, and else on disk. */
#ifndef CUMOOR_SUSPEND_STASH_H
#define CUMOOR_SUSPEND_STASH_H

#include "suspend/move.h"

/* -ENOMEM, with the numbers, if @bytes have no room and nowhere else to go. */
int stash_check(uint64_t bytes);

/* Give each page's stash its room, and copy to there. The caller releases them after a failure. */
int stash_fill(const struct move *move);

/*
 * Copy the stashes to their pages, which are mapped. @landed gets each run of them, in order, as
 * soon as the device has it, while the next is being copied.
 */
int stash_empty(struct move *move, void (*landed)(struct move *move, size_t first, size_t count));

void stash_release(const struct stash *stash);

#endif
