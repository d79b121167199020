/* SPDX-License-Identifier: MIT */
/*
 * Where a save's files are until they take effect: FOLDER/.cumoor-UID/ID.MACHINE/. It holds them as
 * 0, 1, 2 and so on, and an owner file, whose lock shows that the save is alive. A rank's finished
 * draft is renamed to rank-R-of-N.STAMP, and waits there for the commit.
 */
#ifndef CUMOOR_CHECKPOINT_DRAFT_H
#define CUMOOR_CHECKPOINT_DRAFT_H

#include "checkpoint/disk.h"
#include "safetensors/names.h"

#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define OWNER_FILE "lease"
#define RANK_PREFIX "rank-"

struct draft {
	struct path folder;    /* absolute */
	struct path home;      /* of all this user's drafts there */
	struct path path;      /* empty unless it is open */
	struct path rank_name; /* what a rank's draft of this save is called; empty without ranks */
	struct draft_id id;
	char machine[40];
	int owner_fd;
	uint64_t started_ns; /* by the file system's clock */
	bool removed_dead;   /* another draft was removed from the home */
	bool last_try;	     /* a step that fails is not to be repeated */
};

/* Make a draft in @folder. This removes the drafts of dead saves, unless many are alive. */
int draft_open(struct draft *draft, const char *folder);

/* Remove all that are dead. @draft may have failed to open. */
void drafts_sweep(struct draft *draft, bool disk_is_full);

/* Remove it, with whatever it still holds. Harmless on one that is zeroed or failed to open. */
void draft_close(struct draft *draft);

/* An empty file in it. */
int draft_create(const struct draft *draft, const char *name, int *fd);

/* Make that durable, and close it in any case. */
int draft_seal(int fd);

/* When the draft at @path was begun; 0 if that is unknown. */
uint64_t draft_started(const char *path);

/* Remove the draft at @path, if there is one. */
void draft_remove(const char *path);

#endif
