/* SPDX-License-Identifier: MIT */
/* What cumoor has counted, for its pools and for the driver's allocations together. */
#ifndef CUMOOR_PRELOAD_SUPPORT_COUNTS_H
#define CUMOOR_PRELOAD_SUPPORT_COUNTS_H

#include "preload/support/driver.h"

#define PINNED (-1) /* in place of a card */

/* To ask about a card is to use cumoor there, which keeps its primary context alive. */
struct cumoor_stats stats_on(int card);
uint64_t used_on(int card);
uint64_t reserved_on(int card);

/* Nothing is used or reserved, once all that is idle has been given back. */
void assert_nothing_held(void);

bool is_pool_block(CUdeviceptr ptr);

/* The layer stages copies of this size or more, once the process has made enough of them. */
#define STAGED_SIZE (8 * MIB)
uint64_t staged_bytes(void);

/* Make that many copies, without using cumoor. It skips the test where nothing is ever staged. */
void start_staging(void);

#endif
