/* SPDX-License-Identifier: MIT */
/* A job's cgroup, as the kernel names it. */
#ifndef CUMOOR_SLURM_JOB_H
#define CUMOOR_SLURM_JOB_H

#include <limits.h>
#include <stdint.h>

struct job {
	uint32_t id;
	char folder[PATH_MAX];
	uint64_t cgroup_id; /* another each time that Slurm makes the job's cgroup anew */
};

/* Find the cgroup of job @id, which the caller is in or below. Returns why not, or NULL. */
const char *job_find(uint32_t id, struct job *job);

#endif
