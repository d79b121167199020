/* SPDX-License-Identifier: MIT */
/* The checkpoint that a save replaces, whichever program wrote it. */
#ifndef CUMOOR_CHECKPOINT_PREVIOUS_H
#define CUMOOR_CHECKPOINT_PREVIOUS_H

#include "checkpoint/permissions/permissions.h"
#include "safetensors/name_list.h"
#include "safetensors/names.h"

struct previous {
	const char *folder;
	struct path index;	 /* its name; empty if there is none */
	struct name_list shards; /* relative to the folder */
	bool sticky; /* users may add files to the folder, but not remove each other's */
	struct permissions perms;
	struct path old_index; /* a hidden link to an index whose shards are still to go */
	bool made_old_index;
};

/* The file @name in @folder, and the shards that stand for it. Free it even after a failure. */
int previous_read(struct previous *previous, const char *folder, const char *name);
void previous_free(struct previous *previous);

/* Whether @shard is one of its files that may go with it, and that cumoor did not name. */
bool previous_is_foreign(const char *shard);

/* Only its index tells which foreign files are its. Keep that in case this process is killed. */
void previous_remember(struct previous *previous);

/* Let go of that, since the save has changed nothing. */
void previous_forget(const struct previous *previous);

/* Add the files that the index at @path names to @shards, relative to its folder. */
int shards_of_index(struct name_list *shards, const char *path);

/* Whether that error is the index's own, so that trying again would not help. */
bool index_is_unreadable(int err);

#endif
