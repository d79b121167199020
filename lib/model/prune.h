/* SPDX-License-Identifier: MIT */
/* Removing what a durable checkpoint has replaced. Whatever stays, the next save tries again. */
#ifndef CUMOOR_MODEL_PRUNE_H
#define CUMOOR_MODEL_PRUNE_H

#include "model/draft.h"

/* The folder's index, if it names only shards of ours and a model.safetensors hides it. */
void prune_index(const struct draft *draft);

/* Our shards that no index in the folder names, and that no save is about to commit. */
void prune_shards(const struct draft *draft);

/* Ranks' drafts that were begun before @started_ns, and never committed. */
void prune_ranks(const struct draft *draft, uint64_t started_ns);

#endif
