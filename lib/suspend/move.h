/* SPDX-License-Identifier: MIT */
/*
 * Moving pages of one device out or back. Each way has steps, so that several devices can all take
 * the step that may fail before any takes the one that cannot be undone.
 */
#ifndef CUMOOR_SUSPEND_MOVE_H
#define CUMOOR_SUSPEND_MOVE_H

#include "pool/absent/absence.h"
#include "suspend/process.h"

#define EVERY_TAG (-1)

/* Which blocks, and for whom. */
struct order {
	int tag;
	bool discard;
	bool outside;
};

/* The caller sets the first two, and zeroes the rest. */
struct move {
	struct account *account;
	struct order order;
	struct absence **pages; /* region by region, and by address */
	size_t count, room;
};

/* One for each device that has a pool, or only for @dev unless that is NULL. */
struct moves {
	struct move items[MAX_DEVICES];
	size_t count;
};

void moves_init(struct moves *moves, const struct cumoor_device *dev, struct order order);

/* What moves_out() would refuse, found with no wait and no change. */
int moves_check(struct moves *moves);

/* The library is paused. After a failure nothing has been suspended. */
int moves_out(struct moves *moves, uint64_t patience_ns, struct suspended *result);

/* The caller has the pause, or a hold. After a failure the blocks are still suspended. */
int moves_back(struct moves *moves, struct suspended *result);

#endif
