/* SPDX-License-Identifier: MIT */
/* Suspending the whole process from outside, behind its gate. Any thread may call these. */
#ifndef CUMOOR_SUSPEND_PROCESS_H
#define CUMOOR_SUSPEND_PROCESS_H

#include "cumoor.h"
#include "sys/util.h"

/* What has left the devices, or has come back; and where its contents are, or were. */
struct suspended {
	uint64_t bytes, host_bytes, disk_bytes;
};

/* NULL if the program has none. */
const struct cumoor_gate *process_gate(void);

/* What process_suspend() would refuse, with no wait and no change; and what the pools hold. */
int process_suspend_check(uint64_t *pool_bytes);

/*
 * Close the gate, wait for queued work, and move out every device's pools. The gate stays closed.
 * -ETIMEDOUT if the process is not quiet within @patience_ns. After any failure it is running.
 */
int process_suspend(uint64_t patience_ns, struct suspended *result);

/*
 * Try once to bring all that back, and open the gate. After a failure the process is still
 * suspended; -ENOMEM says that there is no room yet. What it has suspended by itself stays so.
 */
int process_resume(struct suspended *result);

/* Call @fn with the gate closed, if there is one, and the library paused; unless suspended. */
int process_while_stopped(uint64_t patience_ns, int (*fn)(void *data), void *data);

/* CUMOOR_STATS_RUNNING, or one of those after it. */
unsigned int process_state(void);

#endif
