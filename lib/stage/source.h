/* SPDX-License-Identifier: MIT */
/* A file being read: through the page cache or past it, and without disturbing its descriptor. */
#ifndef CUMOOR_STAGE_SOURCE_H
#define CUMOOR_STAGE_SOURCE_H

#include <pthread.h>
#include <stdatomic.h>

#include "sys/util.h"

/* Enough for O_DIRECT on nearly every device; where it is not, reads fall back to the cache. */
#define DIRECT_ALIGN (4 * KIB)

struct source {
	struct source *next;
	const char *name; /* for messages; may be NULL */
	int fd;		  /* the caller's */
	bool fd_is_direct, large;
	uint64_t size; /* UINT64_MAX if unknown */
	void *map;     /* never touched: it is for asking what is cached */
	pthread_mutex_t lock;
	atomic_int reopened; /* the same file with O_DIRECT the other way round */
	atomic_bool direct_refused;
};

/* One range of a file. @buffer is aligned like @start, and has room to DIRECT_ALIGN both ways. */
struct file_read {
	char *buffer;
	uint64_t start, end;
	void *owner;
};

/* What to ask the kernel for. */
struct read_call {
	int fd;
	void *buffer;
	size_t size;
	uint64_t offset;
	bool direct;
};

/* Only a @large transfer is worth finding out whether it is cached. */
int source_open(int fd, const char *name, bool large, struct source **source);
void source_close(struct source *source);

/* -ENODATA if the file is known to end before @end. */
int source_check(const struct source *source, uint64_t end);

/* Whether to expect @read to go to the disk. */
bool source_is_cold(const struct source *source, const struct file_read *read);

struct read_call source_call(struct source *source, const struct file_read *read, bool cold);

/* Note that @call, made for @read, returned @bytes. False if that got no further. */
bool read_advance(struct file_read *read, const struct read_call *call, size_t bytes);

/* Read what is left of @read, on this thread. */
int source_read(struct source *source, struct file_read *read, bool cold);

#endif
