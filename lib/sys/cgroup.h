/* SPDX-License-Identifier: MIT */
/* The tightest limits on this process's cgroup and its ancestors, v1 or v2. UINT64_MAX: none. */
#ifndef CUMOOR_SYS_CGROUP_H
#define CUMOOR_SYS_CGROUP_H

#include <stdint.h>

/* The CPU quota in whole CPUs, rounded up. */
uint64_t cgroup_cpu_limit(void);
uint64_t cgroup_memory_limit(void);

#endif
