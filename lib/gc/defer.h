/* SPDX-License-Identifier: MIT */
/* The caller's functions that run once a stream has passed a point. */
#ifndef CUMOOR_GC_DEFER_H
#define CUMOOR_GC_DEFER_H

#include "gc/gc.h"

/* Above 0 while this thread is in the middle of something that the caller's functions might need.
 */
extern _Thread_local unsigned int callbacks_muted;

/* Run those that are due, with no lock held. True if any ran. */
bool defer_run(struct gc *gc);

#endif
