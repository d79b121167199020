/* SPDX-License-Identifier: MIT */
/* What a device's account can spare for another process. No wait here is without an end. */
#ifndef CUMOOR_POOL_SPARE_H
#define CUMOOR_POOL_SPARE_H

#include "pool/account.h"

struct demand {
	uint64_t least;	  /* what is in use or, if that is more, reserved on purpose */
	uint64_t peak;	  /* of use, since the last restart */
	uint64_t changes; /* counts allocations and frees */
};

/* With the account locked. */
struct demand account_demand(struct account *account, bool restart);

/* Whether the work that its idle memory waits for ends within @patience_ns. */
bool account_settle(struct account *account, uint64_t patience_ns);

/*
 * Give back idle memory beyond @keep, and beyond what was reserved on purpose. Freeing a plain
 * region waits for the whole device, so those go only if it has just @settled.
 */
void account_spare(struct account *account, uint64_t keep, bool settled, uint64_t patience_ns);

/* Whether all the work that is queued on @dev ends in time, and no capture can be under way. */
bool device_settle(struct cumoor_device *dev, uint64_t patience_ns);

#endif
