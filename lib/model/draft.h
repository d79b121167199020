/* SPDX-License-Identifier: MIT */
/*
 * Where a save's files are until they take effect: FOLDER/.cumoor-UID/ID.MACHINE/. It holds them as
 * 0, 1, 2 and so on, and a lease, whose lock shows that the save is alive. A rank's finished draft
 * is renamed to rank-R-of-N.STAMP, and waits there for the commit.
 */
#ifndef CUMOOR_MODEL_DRAFT_H
#define CUMOOR_MODEL_DRAFT_H

#include <sys/stat.h>

#include "model/names.h"

#define HOME_PREFIX ".cumoor-"
#define LEASE "lease"
#define RANK_PREFIX "rank-"

struct draft {
	struct path folder; /* absolute */
	struct path home;   /* of all this user's drafts there */
	struct path path;   /* empty unless it is open */
	struct draft_id id;
	int lease;
	uint64_t started_ns;  /* by the file system's clock */
	struct stat replaced; /* the file whose mode and owner new ones get; no mode if none */
};

/*
 * Make a draft in @folder, to replace @name or with NULL the folder's checkpoint. This removes the
 * drafts of dead saves.
 */
int draft_open(struct draft *draft, const char *folder, const char *name);

/* Remove it, with whatever it still holds. Harmless on one that is zeroed or failed to open. */
void draft_close(struct draft *draft);

/* A new file in it. */
int draft_create(const struct draft *draft, const char *name, int *fd);

/* Make that durable, and close it in any case. */
int draft_seal(const struct draft *draft, int fd);

/* When the draft at @path was begun; 0 if that is unknown. */
uint64_t draft_started(const char *path);

/* Remove the draft at @path, if there is one. */
void draft_remove(const char *path);

#endif
