// SPDX-License-Identifier: MIT
#include "suspend/drain.h"

#define FIRST_PAUSE_NS (10 * NS_PER_US)
#define LONGEST_PAUSE_NS (500 * NS_PER_US)

int account_drain(struct account *account, uint64_t patience_ns)
{
	uint64_t deadline = deadline_after(patience_ns), pause_ns = FIRST_PAUSE_NS;
	struct fence fence = device_fence(account->gc);
	int err = device_fence_check(account->dev);

	if (err)
		return err;
	while ((err = fence_poll(fence)) == -EAGAIN) {
		if (now_ns() >= deadline)
			return fail(-ETIMEDOUT, "its queued work has not ended in time");
		sleep_ns(pause_ns);
		pause_ns = min_u64(2 * pause_ns, LONGEST_PAUSE_NS);
	}
	return err == -EBUSY ? fail(err, "a graph is being captured") : err;
}
