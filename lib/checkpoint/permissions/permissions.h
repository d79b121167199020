/* SPDX-License-Identifier: MIT */
/* Who may use a checkpoint: what all of its files allow, to be given to those that replace them. */
#ifndef CUMOOR_CHECKPOINT_PERMISSIONS_PERMISSIONS_H
#define CUMOOR_CHECKPOINT_PERMISSIONS_PERMISSIONS_H

#include "checkpoint/permissions/acl.h"

/* Starts zeroed. */
struct permissions {
	bool known; /* else there was no file, and new ones stay as the umask made them */
	uid_t uid;
	struct acl acl;
	struct attribute nfs4_acl; /* which is copied, not understood */
};

/*
 * Narrow @perms to what the file @name in @folder allows, if it is there. @folder has no links
 * in it. The owner and the group are those of the first file that is not public, or else the first.
 */
int permissions_add(struct permissions *perms, const char *folder, const char *name);

/* Durably give it to the file at @path; or less, where the owner or the group cannot be kept. */
int permissions_give(const struct permissions *perms, const char *path);

void permissions_free(struct permissions *perms);

#endif
