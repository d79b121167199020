/* SPDX-License-Identifier: MIT */
/*
 * Pausing the library's own use of device memory, which no gate of the program's sees: its copies,
 * its transfers, and allocations that need the slow path. Each of those has a hold while it lasts,
 * and a pause begins when there is none. Take a hold before any lock that a transfer needs.
 */
#ifndef CUMOOR_PLATFORM_PAUSE_H
#define CUMOOR_PLATFORM_PAUSE_H

#include "sys/util.h"

/* This waits for the end of a pause, unless the thread is exempt. Any thread may drop a hold. */
void pause_hold(void);
void pause_drop(void);

/* For a thread that acts for a hold, or for the pause itself. These nest. */
void pause_exempt_begin(void);
void pause_exempt_end(void);

bool pause_scope_begin(void);
void pause_scope_end(const bool *held);

/* Have a hold until the end of the block. */
#define PAUSE_SCOPE() \
	__attribute__((cleanup(pause_scope_end), unused)) const bool held_ = pause_scope_begin()

/* Wait for another pause and for every hold. -ETIMEDOUT at @deadline_ns, and -EBUSY in a hold. */
int pause_begin(uint64_t deadline_ns);
void pause_end(void);

#endif
