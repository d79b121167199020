/* SPDX-License-Identifier: MIT */
/*
 * Keeping the statistics area current, for sysfs and `cumoor ps`. A thread does it, so that the
 * allocator's warm path writes nothing that another thread or process reads.
 */
#ifndef CUMOOR_POOL_PUBLISH_H
#define CUMOOR_POOL_PUBLISH_H

#include "pool/account.h"

/* Ticks since the first account was made, for blocks to note their birth by. */
extern _Atomic uint32_t publish_tick;

void publish_account(struct account *account);

#endif
