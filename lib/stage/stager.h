/* SPDX-License-Identifier: MIT */
/* A device's dispatcher and its workers: started when first needed, and stopped at exit. */
#ifndef CUMOOR_STAGE_STAGER_H
#define CUMOOR_STAGE_STAGER_H

#include "stage/workers/dispatcher.h"

/*
 * Keep @dev's slots for transfers to come. With a NULL @dev, make a stager for host memory alone,
 * which needs no driver and lasts until it is dropped.
 */
int stager_hold(struct cumoor_device *dev, struct stager **stager);
void stager_drop(struct stager *stager);

/* Unless @dev has a transfer under way, wait until none of its workers is inside the driver. */
void stager_wait_for_sleep(struct cumoor_device *dev);

/* End its workers, whose streams have gone with their context. The next transfer starts others. */
void stager_forget(struct cumoor_device *dev);

/* Hand over a transfer, to begin after its @start. With no @stager, its memory decides which. */
int stager_submit(struct stager *stager, struct transfer *transfer);

#endif
