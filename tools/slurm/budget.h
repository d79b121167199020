/* SPDX-License-Identifier: MIT */
/* A job's budget of pinned memory. This is all that the plug-in does as root. */
#ifndef CUMOOR_SLURM_BUDGET_H
#define CUMOOR_SLURM_BUDGET_H

#include <stdint.h>

/* Bound @job, which the caller is a task of, by at most @bytes. Returns why not, or NULL. */
const char *budget_impose(uint32_t job, uint64_t bytes);

#endif
