/* SPDX-License-Identifier: MIT */
/* Where a job's record goes when one of its steps ends on this node. */
#ifndef CUMOOR_SLURM_REPORT_H
#define CUMOOR_SLURM_REPORT_H

#include <slurm/spank.h>

#include "job.h"

/* To the job's output and to the site's log, as configured; nowhere if it is empty. Needs root. */
void report_record(spank_t spank, const struct job *job);

#endif
