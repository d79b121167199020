/* SPDX-License-Identifier: MIT */
/* Making a draft's durable files the checkpoint. */
#ifndef CUMOOR_CHECKPOINT_COMMIT_H
#define CUMOOR_CHECKPOINT_COMMIT_H

#include "checkpoint/catalogue.h"
#include "checkpoint/transaction.h"

/* Its file 0 becomes the folder's @name. */
int commit_file(struct draft *draft, const char *name);

/* Its files 0 to @count - 1 become the folder's shards. */
int commit_shards(struct draft *draft, size_t count);

/* The same for the drafts of @ranks, within a transaction that is locked. */
int commit_contributions(struct transaction *tx, const struct contribution *parts, size_t ranks);

#endif
