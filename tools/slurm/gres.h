/* SPDX-License-Identifier: MIT */
/* Slurm's lists of generic resources, such as "gpu:a100:2(S:0-1),shard:8". */
#ifndef CUMOOR_SLURM_GRES_H
#define CUMOOR_SLURM_GRES_H

/*
 * The part of a card that a job's shards stand for: 1 if it has none, and 0 if the lists do not
 * tell. @allocated is the job's list for one node, and @present that node's own.
 */
double gres_share(const char *allocated, const char *present);

#endif
