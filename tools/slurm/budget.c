// SPDX-License-Identifier: MIT
#include "budget.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cumoor_ioctl.h"

/* By the cgroup's id, since in a container its path is not the one that the module lists. */
static bool pins_are_bounded(const struct job *job, uint64_t bytes)
{
	struct cumoor_ioc_budget_next next = { .cgroup_id = job->cgroup_id - 1 };
	int module = open(CUMOOR_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	bool listed = module >= 0 && !ioctl(module, CUMOOR_IOC_BUDGET_NEXT, &next);

	if (module >= 0)
		close(module);
	return listed && next.cgroup_id == job->cgroup_id && next.limit_bytes <= bytes;
}

/*
 * Every task comes here, and must not undo what another step, or an admin, lowers. So it writes
 * only to lower: what it has read may be stale by then.
 */
const char *budget_impose_on_pins(const struct job *job, uint64_t bytes)
{
	if (!pins_are_bounded(job, bytes) && cumoor_budget_set(job->folder, bytes))
		return cumoor_error();
	return NULL;
}

/* An earlier step may have known of no shards, as under --gres=none, and have set too much. */
const char *budget_impose_on_cards(const struct job *job, uint64_t bytes, double share)
{
	int err = cumoor_card_budget_set(job->folder, NULL, bytes, share, CUMOOR_BUDGET_LOWER_ONLY);

	return err ? cumoor_error() : NULL;
}
