/* SPDX-License-Identifier: MIT */
/* What has a buffer's contents outside memory: a file, a function, or the spill file. */
#ifndef CUMOOR_BUFFER_STORE_H
#define CUMOOR_BUFFER_STORE_H

#include <sys/types.h>

#include "buffer/buffer.h"

struct store {
	int (*fill)(void *dst, size_t size, void *data); /* if NULL, a file */
	void *data;
	int fd;
	uint64_t offset;
	bool spilled;
	dev_t device; /* of the caller's file, whose descriptor could come to mean another */
	ino_t inode;
};

/* All of it needs the buffer's lock, and all but the last may pause. */

/* Make @copy current, or start to. Only a copy on the host can be filled by a function. */
int store_read(struct copy *copy);

/* Wait for the read that @copy may have under way. If that fails, the copy is dropped. */
int store_finish(struct copy *copy);

/* Write @copy, which is ready, to the spill file. */
int store_spill(struct copy *copy);

void store_forget(struct cumoor_buffer *buffer);

#endif
