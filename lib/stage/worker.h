/* SPDX-License-Identifier: MIT */
/* A staging thread, with its own stream, ring and slots. */
#ifndef CUMOOR_STAGE_WORKER_H
#define CUMOOR_STAGE_WORKER_H

#include "stage/stager.h"

int worker_start(struct stager *stager, unsigned int number, struct worker **worker);

/* Wait for it to end, once the stager is stopping, and free it. */
void worker_join(struct worker *worker);

#endif
