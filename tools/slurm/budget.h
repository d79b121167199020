/* SPDX-License-Identifier: MIT */
/* A job's budgets. Each call needs root, and returns why it failed, or NULL. */
#ifndef CUMOOR_SLURM_BUDGET_H
#define CUMOOR_SLURM_BUDGET_H

#include <cumoor.h>

#include "job.h"

/* Bound what the job pins by at most @bytes. */
const char *budget_impose_on_pins(const struct job *job, uint64_t bytes);

/* Likewise, bound it on each card by at most @bytes and @share. */
const char *budget_impose_on_cards(const struct job *job, uint64_t bytes, double share);

#endif
