/* SPDX-License-Identifier: MIT */
/* Reads, writes and fetches inside io_uring, counted and made to go wrong on request. */
#ifndef CUMOOR_RIG_RING_H
#define CUMOOR_RIG_RING_H

#include "rig/spied.h"

/* With an error of 0 the call moves only its first page. With any other, it fails. */
extern struct spied ring_calls;

/* Call before start(). It skips the test where the kernel cannot do this. */
void rings_watch(void);

#endif
