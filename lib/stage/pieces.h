/* SPDX-License-Identifier: MIT */
/* Queuing many copies between pinned and device memory. */
#ifndef CUMOOR_STAGE_PIECES_H
#define CUMOOR_STAGE_PIECES_H

#include "platform/device.h"

/* A copy costs microseconds to queue, so those below this size share one call. */
#define SMALL_PIECE (64 * KIB)

/*
 * Queue @pieces on @s. An array of more than one must be pinned: it is rearranged, and read until
 * they have run. Some may be queued even if this fails.
 */
int pieces_send(struct cumoor_device *dev, struct cumoor_piece *pieces, size_t count,
		cumoor_stream s);

#endif
