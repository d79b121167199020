/* SPDX-License-Identifier: MIT */
/* Making room by moving idle copies out: to pinned memory, then to the spill file. */
#ifndef CUMOOR_BUFFER_EVICT_H
#define CUMOOR_BUFFER_EVICT_H

#include "buffer/buffer.h"
#include "pool/alloc.h"

/* The pools' pressure_evictor. */
extern const struct evictor buffer_evictor;

/*
 * After @buffer has found no room on @dev, try what needs it unlocked and not busy: the caller's
 * own functions, and waiting for a file that is being read, which may end staging's use of pinned
 * memory. True if that may have made room.
 */
bool make_more_room(struct cumoor_device *dev, struct cumoor_buffer *buffer);

/*
 * See that the buffer can do without a copy that is not in use. This may unlock the buffer, and is
 * -EBUSY, with no message, if a reader came meanwhile.
 */
int copy_vacate(struct copy *copy);

/* Do that, and take its memory away: into @vacated if that is set. */
int copy_evict(struct copy *copy, struct copy *vacated);

#endif
