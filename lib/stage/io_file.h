/* SPDX-License-Identifier: MIT */
/*
 * A file being read or written: through the page cache or past it, and without disturbing its
 * descriptor.
 */
#ifndef CUMOOR_STAGE_IO_FILE_H
#define CUMOOR_STAGE_IO_FILE_H

#include <stdatomic.h>

#include "sys/lock.h"

/* Enough for O_DIRECT on nearly every device; where it is not, calls fall back to the cache. */
#define DIRECT_ALIGN (4 * KIB)

struct io_file {
	struct io_file *next;
	const char *name; /* for messages; may be NULL */
	int fd;		  /* the caller's */
	int flags;	  /* of that descriptor */
	bool writing, large;
	bool nfs;      /* it is being written, and the page cache must have no part in that */
	uint64_t size; /* that a range must end within; UINT64_MAX if unknown */
	struct page_cache *cache; /* of a large read, and otherwise NULL */
	void *map; /* of such a read of a regular file, for copying from; or MAP_FAILED */
	struct mutex lock;
	atomic_int reopened; /* the same file with O_DIRECT the other way round */
	atomic_bool direct_refused;
};

/*
 * One range of a file. For O_DIRECT, @buffer is aligned like @start. A read may then fill it to
 * DIRECT_ALIGN both ways; a write touches nothing outside the range.
 */
struct io_range {
	char *buffer;
	uint64_t start, end;
	void *owner;
};

/* What to ask the kernel for. */
struct io_call {
	int fd;
	void *buffer;
	size_t size;
	uint64_t offset;
	bool direct, writing;
};

#define IO_FILE_WRITE 0x1u
#define IO_FILE_LARGE 0x2u /* worth going past the page cache */

int io_file_open(int fd, const char *name, unsigned int how, struct io_file **file);
void io_file_close(struct io_file *file);

/* -ENODATA if the file is known to end before @end, and -EFBIG if it may not grow to there. */
int io_file_check(const struct io_file *file, uint64_t end);

enum io_route {
	ROUTE_CACHED, /* copy from or to the page cache */
	ROUTE_FETCH,  /* the same, once page_cache_fetch() has brought the bytes there */
	ROUTE_DISK,   /* cold: with O_DIRECT, where that is allowed and works */
};

/* The way for @count ranges that are moved together. */
enum io_route io_file_route(const struct io_file *file, const struct io_range *ios, size_t count);

/* The next call for @io. A cold write takes up to three: its whole pages, and the two edges. */
struct io_call io_file_call(struct io_file *file, const struct io_range *io, bool cold);

/* Note that @call, made for @io, returned @bytes. False if that got no further. */
bool io_advance(struct io_range *io, const struct io_call *call, size_t bytes);

/* Do what is left of @io, on this thread. */
int io_file_move(struct io_file *file, struct io_range *io, bool cold);

/* Write what must go through the cache before the first whole page of @io, on this thread. */
int io_file_write_edge(struct io_file *file, struct io_range *io);

/* Allocate a range, so a full disk fails at once and direct writes need not take turns. */
int file_reserve(int fd, const char *name, uint64_t offset, uint64_t size);

/* Read or write one range of a file, through the page cache and on this thread. */
int file_move(int fd, unsigned int how, struct io_range io);

#endif
