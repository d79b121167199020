// SPDX-License-Identifier: MIT
#include "suspend/drain.h"

int account_drain(struct account *account, uint64_t patience_ns)
{
	int err = device_fence_check(account->dev)
			  ?: fence_poll_for(device_fence(account->gc), patience_ns);

	if (err == -EAGAIN)
		return fail(-ETIMEDOUT, "its queued work has not ended in time");
	return err == -EBUSY ? fail(err, "a graph is being captured") : err;
}
