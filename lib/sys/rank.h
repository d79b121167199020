/* SPDX-License-Identifier: MIT */
/* This process's place in a launcher's job. */
#ifndef CUMOOR_SYS_RANK_H
#define CUMOOR_SYS_RANK_H

/* The rank that the innermost launcher gave, or -1. */
int rank_get(void);

/* The scheduler's name for the job or, with no scheduler, the launcher's; "" outside a job. */
const char *job_get(void);

#endif
