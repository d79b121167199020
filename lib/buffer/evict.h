/* SPDX-License-Identifier: MIT */
/* Making room by moving idle copies out: to pinned memory, then to the spill file. */
#ifndef CUMOOR_BUFFER_EVICT_H
#define CUMOOR_BUFFER_EVICT_H

#include "buffer/buffer.h"

/* The pools' pressure_evictor. */
int evict(struct cumoor_device *dev, size_t size);

/* Wait for one file to be read to a device, which may end staging's use of pinned memory. */
bool finish_a_prefetch(void);

#endif
