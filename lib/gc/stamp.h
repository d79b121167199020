/* SPDX-License-Identifier: MIT */
/* A stamp is an event that notes when its stream got there. Timing never fails a call. */
#ifndef CUMOOR_GC_STAMP_H
#define CUMOOR_GC_STAMP_H

#include "gc/gc.h"

/* NULL if the platform has no stamps, or this one could not be recorded. */
struct event *stamp_record(struct gc *gc, cumoor_stream s);

/* Both have passed. 0 if either is NULL. */
uint64_t stamp_elapsed(struct gc *gc, const struct event *from, const struct event *to);

void stamp_put(struct gc *gc, struct event *stamp);

#endif
