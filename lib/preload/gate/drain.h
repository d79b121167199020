/* SPDX-License-Identifier: MIT */
/*
 * Learning that the work in every context has finished, without waiting inside the driver, which
 * could not be given up. The gate's lock is held, no call is under way, and no capture.
 */
#ifndef CUMOOR_PRELOAD_GATE_DRAIN_H
#define CUMOOR_PRELOAD_GATE_DRAIN_H

/* 0 once all that was queued at the first poll has finished, and -ETIMEDOUT until then. */
int drain_poll(const char **why);

/* Before the program makes another call. */
void drain_forget(void);

#endif
