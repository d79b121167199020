/* SPDX-License-Identifier: MIT */
/* A source has a buffer's contents outside memory: a file, a function, or the spill file. */
#ifndef CUMOOR_BUFFER_SOURCE_H
#define CUMOOR_BUFFER_SOURCE_H

#include <sys/types.h>

#include "buffer/buffer.h"
#include "stage/file_version.h"

struct source {
	int (*fill)(void *dst, size_t size, void *data); /* if NULL, a file */
	void *data;
	bool fill_explains; /* it leaves a message when it fails */
	int fd;
	uint64_t offset;
	bool spilled;

	/* Of the caller's file, whose descriptor could come to mean another. */
	dev_t device;
	ino_t inode;
	struct file_version version;
	struct tally *expected; /* the checksums that each read must match, or NULL */
};

/* With no buffer locked, since it may wait for the disk. NULL is ignored. */
void source_free(struct source *source, size_t size);

/* The rest may unlock the buffer meanwhile, so it must not be busy. */

/* Make @copy current, or start to. Only a copy on the host can be filled by a function. */
int source_read(struct copy *copy);

/* Wait for the read that @copy may have under way. If that fails, the copy is dropped. */
int source_finish(struct copy *copy);

/* End the read that @copy has under way, and drop the copy; or do so for every such copy. */
void source_cancel(struct copy *copy);
void source_cancel_all(struct cumoor_buffer *buffer);

/* Write @copy, which is ready, to the spill file. */
int source_spill(struct copy *copy);

#endif
