/* SPDX-License-Identifier: MIT */
/* Waiting until a device has nothing queued. */
#ifndef CUMOOR_SUSPEND_DRAIN_H
#define CUMOOR_SUSPEND_DRAIN_H

#include "pool/account.h"

static inline uint64_t deadline_after(uint64_t ns)
{
	return now_ns() + min_u64(ns, UINT64_MAX / 2);
}

/* Wait for the work on every stream of the device and its peers. -EBUSY in a capture. */
int account_drain(struct account *account, uint64_t patience_ns);

#endif
