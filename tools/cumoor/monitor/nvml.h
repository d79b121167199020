/* SPDX-License-Identifier: MIT */
/* What NVML says of the machine's cards, and of what each process holds there. */
#ifndef CUMOOR_TOOL_MONITOR_NVML_H
#define CUMOOR_TOOL_MONITOR_NVML_H

#include "monitor/processes.h"

struct nvml_user {
	unsigned int pid;
	unsigned long long bytes; /* all ones if NVML cannot tell */
};

/* Call @fn for each card, in NVML's order. Without NVML there are none. */
void nvml_walk(void (*fn)(const struct card *card, const struct nvml_user *users,
			  unsigned int count, void *data),
	       void *data);

/* NVML may give the machine's pids, which in another namespace are other processes' numbers. */
bool nvml_pids_are_ours(void);

#endif
