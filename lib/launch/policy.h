/* SPDX-License-Identifier: MIT */
/* The calling thread's memory policy. */
#ifndef CUMOOR_LAUNCH_POLICY_H
#define CUMOOR_LAUNCH_POLICY_H

#include <sched.h>
#include <stdbool.h>

/* Whether there is one to respect. After a plan, a mere preference is that plan's. */
bool policy_is_chosen(bool planned);

/* Where the kernel refuses, pages still come from the node of the CPU that first touches them. */
void policy_prefer(const cpu_set_t *nodes);

#endif
