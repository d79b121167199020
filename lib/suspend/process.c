// SPDX-License-Identifier: MIT
#include "suspend/process.h"

#include "cumoor.h"
#include "sys/error.h"

#define fail_unsupported() fail(-ENOTSUP, "this build cannot suspend")

int process_suspend(uint64_t patience_ns, struct suspended *result)
{
	return fail_unsupported();
}

int process_resume(struct suspended *result)
{
	return fail_unsupported();
}

unsigned int process_state(void)
{
	return 0;
}

int cumoor_suspend(struct cumoor_device *dev, const char *tag, unsigned int flags)
{
	return fail_unsupported();
}

int cumoor_resume(struct cumoor_device *dev, const char *tag, uint64_t wait_ns)
{
	return fail_unsupported();
}

int cumoor_overflow_recall(struct cumoor_device *dev, uint64_t *bytes)
{
	return fail_unsupported();
}

int cumoor_gate_set(const struct cumoor_gate *gate)
{
	return 0;
}
