/* SPDX-License-Identifier: MIT */
/*
 * The renames that make a draft take effect. After a failure they are undone, unless readers may
 * have seen the new checkpoint. From then on another save may remove the old shards, or replace the
 * new file, at any moment: a lock may not reach its machine, and a lone file is saved without one.
 */
#ifndef CUMOOR_CHECKPOINT_TRANSACTION_H
#define CUMOOR_CHECKPOINT_TRANSACTION_H

#include "checkpoint/disposal.h"
#include "checkpoint/draft.h"

/* Starts zeroed but for @draft. */
struct transaction {
	struct draft *draft;
	struct added *added;
	size_t count, room;
	bool locked;
	int lock;
	bool visible;		   /* readers may have seen the new checkpoint */
	struct path bin;	   /* what is being removed is in there; empty if there is none */
	struct disposal *disposal; /* of the files that it replaces */
};

/* Keep other saves from changing the folder's checkpoint, where the file system has locks. */
void transaction_lock(struct transaction *tx);

/* Move a file that no reader looks for yet. It is durable before the commit. */
int transaction_add(struct transaction *tx, const char *from, const char *name);

/*
 * Durably put @from in the place of the folder's @name. Then durably remove @rival, which is the
 * checkpoint's other form or else empty, unless another save has removed @name.
 */
int transaction_commit(struct transaction *tx, const char *from, const char *name,
		       const char *rival);

/* Undo what can be undone if @err, unlock, and return @err. */
int transaction_end(struct transaction *tx, int err);

#endif
