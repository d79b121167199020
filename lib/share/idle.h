/* SPDX-License-Identifier: MIT */
/* What this process gives back when it is asked. Only the control thread calls these. */
#ifndef CUMOOR_SHARE_IDLE_H
#define CUMOOR_SHARE_IDLE_H

#include "sys/util.h"

/* Note how each device's memory is being used. Call it several times a second. */
void idle_watch(void);

/* The most that idle_yield() could give of a card, and what is @held there. It calls no driver. */
uint64_t idle_offer(int ordinal, uint64_t *held);

/* These need control_serving, and return the bytes that went back. */
uint64_t idle_yield(int ordinal);
uint64_t idle_yield_pinned(void);
uint64_t idle_trim(void);

#endif
