/* SPDX-License-Identifier: MIT */
/* How much of a card Slurm has given a job. */
#ifndef CUMOOR_SLURM_SHARDS_H
#define CUMOOR_SLURM_SHARDS_H

#include <slurm/spank.h>

/* In slurmstepd. @share is 1 for a job without shards. Returns why it is unknown, or NULL. */
const char *shards_share(spank_t spank, double *share);

#endif
