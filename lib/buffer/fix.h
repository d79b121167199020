/* SPDX-License-Identifier: MIT */
/*
 * Fixing a buffer's address on a device, for work that was recorded with it. A fixed copy goes
 * stale and is filled again like any other, but its memory stays, and every acquire there gets
 * that.
 */
#ifndef CUMOOR_BUFFER_FIX_H
#define CUMOOR_BUFFER_FIX_H

#include "buffer/buffer.h"
#include "gc/stream.h"

/* On the device of @stream. No contents move. These nest. */
int buffer_fix(struct cumoor_buffer *buffer, const struct stream *stream, void **ptr);
void buffer_unfix(struct cumoor_buffer *buffer, const struct cumoor_device *dev);

#endif
