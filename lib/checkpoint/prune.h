/* SPDX-License-Identifier: MIT */
/* Removing the shards that nothing needs. Whatever stays, the next save tries again. */
#ifndef CUMOOR_CHECKPOINT_PRUNE_H
#define CUMOOR_CHECKPOINT_PRUNE_H

#include "checkpoint/disposal.h"
#include "checkpoint/previous.h"

/* Those of ours that no index in @folder names, and no save is about to commit; and dead bins. */
void prune_shards(const char *folder);

/* The same, and also the foreign ones of a checkpoint that is durably replaced. This may warn. */
void prune_previous(const struct previous *previous, struct disposal **disposal);

#endif
