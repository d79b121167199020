// SPDX-License-Identifier: MIT
#include "stage/source.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "sys/error.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"

#define NOT_YET (-2)

static int name_the_file(const struct source *source, int err)
{
	char link[32], path[256];
	ssize_t length;

	if (source->name)
		return fail_within(err, "%s", source->name);
	snprintf(link, sizeof(link), "/proc/self/fd/%d", source->fd);
	length = readlink(link, path, sizeof(path));
	if (length > 0)
		return fail_within(err, "%.*s", (int)length, path);
	return fail_within(err, "descriptor %d", source->fd);
}

static int source_examine(struct source *source)
{
	int flags = fcntl(source->fd, F_GETFL);
	struct stat st;

	if (flags < 0 || fstat(source->fd, &st))
		return fail(-EBADF, "it is not open");
	if ((flags & O_ACCMODE) == O_WRONLY || flags & O_PATH)
		return fail(-EBADF, "it is not open for reading");
	if (S_ISDIR(st.st_mode))
		return fail(-EISDIR, "it is a folder");
	if (S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode))
		return fail(-ESPIPE, "a pipe or socket cannot be read at an offset");
	source->fd_is_direct = flags & O_DIRECT;
	source->size = S_ISREG(st.st_mode) ? (uint64_t)st.st_size : UINT64_MAX;
	return 0;
}

int source_open(int fd, const char *name, bool large, struct source **out)
{
	struct source *source = malloc(sizeof(*source));
	int err;

	if (!source)
		return fail_no_memory();
	*source = (struct source){ .name = name, .fd = fd, .reopened = NOT_YET, .map = MAP_FAILED };
	err = source_examine(source);
	if (err) {
		name_the_file(source, err);
		free(source);
		return err;
	}
	pthread_mutex_init(&source->lock, NULL);
	if (large && source->size != UINT64_MAX)
		source->map = mmap(NULL, source->size, PROT_READ, MAP_SHARED, fd, 0);
	source->large = large;
	*out = source;
	return 0;
}

void source_close(struct source *source)
{
	if (source->map != MAP_FAILED)
		munmap(source->map, source->size);
	if (source->reopened >= 0)
		close(source->reopened);
	pthread_mutex_destroy(&source->lock);
	free(source);
}

int source_check(const struct source *source, uint64_t end)
{
	if (end <= source->size)
		return 0;
	error_set("the read ends at byte %s but the file has %s", COUNT(end), COUNT(source->size));
	return name_the_file(source, -ENODATA);
}

/*
 * One page stands for the range. mincore() is exact and costs no I/O, but claims that all is
 * cached of a file that we may not write. A read that may not wait cannot be fooled, but fetches
 * the page, so each call tries another.
 */
static bool page_is_cached(const struct source *source, const struct file_read *read)
{
	uint64_t seed = now_ns(), at = read->start + random_next(&seed) % (read->end - read->start);
	unsigned char resident = 1, byte;
	struct iovec one = { &byte, 1 };

	if (source->map != MAP_FAILED)
		mincore((char *)source->map + round_down(at, getpagesize()), 1, &resident);
	if (!(resident & 1))
		return false;
	return preadv2(source->fd, &one, 1, (off_t)at, RWF_NOWAIT) >= 0 || errno != EAGAIN;
}

bool source_is_cold(const struct source *source, const struct file_read *read)
{
	if (source->fd_is_direct || settings.direct == DIRECT_ALWAYS)
		return true;
	return source->large && !page_is_cached(source, read);
}

/* Closing any descriptor of a file drops the process's fcntl() locks on it. */
static bool may_be_locked(int fd)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

/* F_SETFL would change the caller's descriptor, and every duplicate of it. */
static int reopen(struct source *source)
{
	int flags = O_RDONLY | O_CLOEXEC | (source->fd_is_direct ? 0 : O_DIRECT);
	char path[32];

	if (source->reopened != NOT_YET)
		return source->reopened;
	pthread_mutex_lock(&source->lock);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", source->fd);
	if (source->reopened == NOT_YET)
		source->reopened = may_be_locked(source->fd) ? -1 : open(path, flags);
	pthread_mutex_unlock(&source->lock);
	return source->reopened;
}

static void refuse_direct(struct source *source)
{
	source->direct_refused = true;
	warn_once("O_DIRECT is not possible on %s, so uncached reads go through the page cache",
		  source->name ? source->name : "a file");
}

struct read_call source_call(struct source *source, const struct file_read *read, bool cold)
{
	bool direct = cold && settings.direct != DIRECT_NEVER && !source->direct_refused;
	int fd = direct == source->fd_is_direct ? source->fd : reopen(source);
	uint64_t start = read->start, end = read->end;

	if (fd < 0) {
		if (direct)
			refuse_direct(source);
		fd = source->fd;
		direct = source->fd_is_direct;
	}
	if (direct) {
		start = round_down(start, DIRECT_ALIGN);
		end = round_up(end, DIRECT_ALIGN);
	}
	return (struct read_call){ fd, read->buffer - (read->start - start), end - start, start,
				   direct };
}

bool read_advance(struct file_read *read, const struct read_call *call, size_t bytes)
{
	uint64_t reached = min_u64(call->offset + bytes, read->end);

	if (reached <= read->start)
		return false;
	read->buffer += reached - read->start;
	read->start = reached;
	return true;
}

int source_read(struct source *source, struct file_read *read, bool cold)
{
	bool fell_back = false;

	while (read->start < read->end) {
		struct read_call call = source_call(source, read, cold);
		ssize_t bytes = pread(call.fd, call.buffer, call.size, (off_t)call.offset);
		int err = bytes < 0 ? last_errno() : 0;

		if (err == -EINVAL && call.direct && !fell_back) {
			fell_back = true;
			refuse_direct(source);
		} else if (err && err != -EINTR) {
			error_set_errno(err, "cannot read at byte %s", COUNT(read->start));
			return name_the_file(source, err);
		} else if (!err && !read_advance(read, &call, bytes)) {
			error_set("the file ends before byte %s: was it cut short during the read?",
				  COUNT(read->start + 1));
			return name_the_file(source, -ENODATA);
		}
	}
	return 0;
}
