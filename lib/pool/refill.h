/* SPDX-License-Identifier: MIT */
/* The slow path of an allocation: every way to find room, cheapest first. */
#ifndef CUMOOR_POOL_REFILL_H
#define CUMOOR_POOL_REFILL_H

#include "pool/fill.h"

/*
 * The mutex is held, and may be released meanwhile. On success the account is frozen, and @block
 * is a free block of the order's lane that is large enough. -ENOSPC if there is no room.
 */
int refill(struct order *order, struct block **block);

#endif
