// SPDX-License-Identifier: MIT
#include "stage/io_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "stage/cache/file_map.h"
#include "stage/cache/page_cache.h"
#include "sys/error.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/settings.h"
#include "sys/size.h"

#define NOT_YET (-2)

static int name_the_file(const struct io_file *file, int err)
{
	char link[32], path[256];
	ssize_t length;

	if (file->name)
		return fail_within(err, "%s", file->name);
	snprintf(link, sizeof(link), "/proc/self/fd/%d", file->fd);
	length = readlink(link, path, sizeof(path));
	if (length > 0)
		return fail_within(err, "%.*s", (int)length, path);
	return fail_within(err, "descriptor %d", file->fd);
}

/* The kernel answers a write past this with SIGXFSZ, which would end the process. */
static uint64_t file_size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

/*
 * An NFS client writes back whole cached pages, with its own old copy of what another machine has
 * written beside the range. Its O_DIRECT sends just the range, and needs no alignment.
 */
static bool is_on_nfs(int fd)
{
	struct statfs fs;

	return !fstatfs(fd, &fs) && fs.f_type == NFS_SUPER_MAGIC;
}

static int io_file_examine(struct io_file *file)
{
	int flags = fcntl(file->fd, F_GETFL);
	struct stat st;

	if (flags < 0)
		return fail(-EBADF, "it is not open");
	if (fstat(file->fd, &st))
		return fail_last_errno("cannot examine it");
	if ((flags & O_ACCMODE) == (file->writing ? O_RDONLY : O_WRONLY) || flags & O_PATH)
		return fail(-EBADF, "it is not open for %s", file->writing ? "writing" : "reading");
	if (S_ISDIR(st.st_mode))
		return fail(-EISDIR, "it is a folder");
	if (S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode))
		return fail(-ESPIPE, "a pipe or socket has no offsets");
	if (file->writing && flags & O_APPEND)
		return fail(-EINVAL, "O_APPEND would put the bytes at its end: open it without");
	file->flags = flags;
	file->nfs = file->writing && S_ISREG(st.st_mode) && is_on_nfs(file->fd);
	file->direct_refused = S_ISCHR(st.st_mode);
	if (!S_ISREG(st.st_mode))
		file->size = UINT64_MAX;
	else
		file->size = file->writing ? file_size_limit() : (uint64_t)st.st_size;
	return 0;
}

int io_file_open(int fd, const char *name, unsigned int how, struct io_file **out)
{
	struct io_file *file = malloc(sizeof(*file));
	int err;

	if (!file)
		return fail_no_memory();
	*file = (struct io_file){
		.name = name,
		.fd = fd,
		.writing = how & IO_FILE_WRITE,
		.large = how & IO_FILE_LARGE,
		.reopened = NOT_YET,
		.map = MAP_FAILED,
	};
	err = io_file_examine(file);
	if (!err && file->large && !file->writing) {
		file->cache = page_cache_open(fd, name, file->size);
		err = file->cache ? 0 : fail_no_memory();
	}
	if (err) {
		name_the_file(file, err);
		free(file);
		return err;
	}
	if (file->cache && file->size != UINT64_MAX)
		file->map = file_map_for_copying(fd, file->size);
	*out = file;
	return 0;
}

void io_file_close(struct io_file *file)
{
	if (file->map != MAP_FAILED)
		munmap(file->map, file->size);
	if (file->cache)
		page_cache_close(file->cache);
	if (file->reopened >= 0)
		close(file->reopened);
	free(file);
}

int io_file_check(const struct io_file *file, uint64_t end)
{
	if (end <= file->size)
		return 0;
	if (file->writing)
		error_set("the write ends at byte %s but `ulimit -f` allows %s", COUNT(end),
			  COUNT(file->size));
	else
		error_set("the read ends at byte %s but the file has %s", COUNT(end),
			  COUNT(file->size));
	return name_the_file(file, file->writing ? -EFBIG : -ENODATA);
}

enum io_route io_file_route(const struct io_file *file, const struct io_range *ios, size_t count)
{
	bool may_bypass = settings.direct != DIRECT_NEVER && !file->direct_refused;

	if (file->flags & O_DIRECT || file->nfs || settings.direct == DIRECT_ALWAYS)
		return ROUTE_DISK;
	if (file->cache)
		return page_cache_route(file->cache, ios, count, may_bypass);
	return file->large ? ROUTE_DISK : ROUTE_CACHED;
}

/* Whether @query finds a lock in the way, and whose it is: -1 stands for a descriptor's. */
static bool find_lock(int fd, int query, pid_t *pid)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };
	bool found = !fcntl(fd, query, &lock) && lock.l_type != F_UNLCK;

	*pid = lock.l_pid;
	return found;
}

/*
 * Closing any descriptor of a file drops the process's fcntl() locks on it. An NFS client that
 * holds a lock keeps to a write's range, but another machine's lock must not count. That is
 * reported only if this one has none, and as -1 only to the first query.
 */
static bool may_be_locked(const struct io_file *file)
{
	pid_t pid;

	if (!find_lock(file->fd, F_OFD_GETLK, &pid))
		return false;
	return !file->nfs || pid != -1 || (find_lock(file->fd, F_GETLK, &pid) && pid == -1);
}

/* F_SETFL would change the caller's descriptor, and every duplicate of it. */
static int reopen(struct io_file *file)
{
	int access = file->writing ? O_WRONLY | (file->flags & O_SYNC) : O_RDONLY;
	int flags = access | O_CLOEXEC | (~file->flags & O_DIRECT);
	char path[32];

	if (file->reopened != NOT_YET)
		return file->reopened;
	process_plug_streams();
	mutex_lock(&file->lock);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file->fd);
	if (file->reopened == NOT_YET)
		file->reopened = may_be_locked(file) ? -1 : open(path, flags);
	mutex_unlock(&file->lock);
	return file->reopened;
}

static void refuse_direct(struct io_file *file)
{
	file->direct_refused = true;
	warn_once("O_DIRECT is not possible on %s, so transfers go through the page cache",
		  file->name ? file->name : "a file");
}

static uint64_t first_whole_page(const struct io_range *io)
{
	return min_u64(round_up(io->start, getpagesize()), io->end);
}

/*
 * Only whole pages are written directly. A page at an edge may be shared with another writer, and
 * the page cache merges the two; no page is ever written both ways.
 */
static bool write_narrow(const struct io_range *io, uint64_t *end)
{
	uint64_t first = first_whole_page(io), last = round_down(io->end, getpagesize());

	if (first >= last)
		return false;
	*end = io->start < first ? first : last;
	return io->start == first;
}

struct io_call io_file_call(struct io_file *file, const struct io_range *io, bool cold)
{
	bool allowed = file->nfs || settings.direct != DIRECT_NEVER;
	bool direct = cold && allowed && !file->direct_refused;
	bool fd_is_direct = file->flags & O_DIRECT;
	uint64_t start = io->start, end = io->end;
	int fd;

	if (file->writing && !file->nfs && (direct || fd_is_direct))
		direct &= write_narrow(io, &end);
	fd = direct == fd_is_direct ? file->fd : reopen(file);
	if (fd < 0) {
		if (direct)
			refuse_direct(file);
		fd = file->fd;
		direct = fd_is_direct;
	}
	if (direct && !file->writing) {
		start = round_down(start, DIRECT_ALIGN);
		end = round_up(end, DIRECT_ALIGN);
	}
	return (struct io_call){ fd,	      io->buffer - (io->start - start),
				 end - start, start,
				 direct,      file->writing };
}

bool io_advance(struct io_range *io, const struct io_call *call, size_t bytes)
{
	uint64_t reached = min_u64(call->offset + bytes, io->end);

	if (reached <= io->start)
		return false;
	io->buffer += reached - io->start;
	io->start = reached;
	return true;
}

static int fail_to_move(const struct io_file *file, const struct io_range *io, int err)
{
	if (!err && !file->writing) {
		error_set("the file ends before byte %s: was it cut short during the read?",
			  COUNT(io->start + 1));
		return name_the_file(file, -ENODATA);
	}
	err = err ? err : -ENOSPC;
	error_set_errno(err, "cannot %s at byte %s", file->writing ? "write" : "read",
			COUNT(io->start));
	return name_the_file(file, err);
}

int io_file_move(struct io_file *file, struct io_range *io, bool cold)
{
	bool fell_back = false;

	while (io->start < io->end) {
		struct io_call call = io_file_call(file, io, cold && !fell_back);
		ssize_t bytes =
			call.writing ? pwrite(call.fd, call.buffer, call.size, (off_t)call.offset)
				     : pread(call.fd, call.buffer, call.size, (off_t)call.offset);
		int err = bytes < 0 ? last_errno() : 0;

		/* EFAULT is for memory that a driver has mapped, which O_DIRECT cannot pin. */
		if ((err == -EINVAL || err == -EFAULT) && call.direct && !fell_back) {
			fell_back = true;
			if (err == -EINVAL)
				refuse_direct(file);
		} else if (err ? err != -EINTR : !io_advance(io, &call, bytes)) {
			return fail_to_move(file, io, err);
		}
	}
	return 0;
}

int io_file_write_edge(struct io_file *file, struct io_range *io)
{
	uint64_t end = io->end;
	int err;

	if (file->nfs)
		return 0;
	io->end = first_whole_page(io);
	err = io_file_move(file, io, false);
	io->end = end;
	return err;
}

int file_move(int fd, unsigned int how, struct io_range io)
{
	struct io_file *file;
	int err = io_file_open(fd, NULL, how, &file);

	if (err)
		return err;
	err = io_file_check(file, io.end);
	if (!err)
		err = io_file_move(file, &io, false);
	io_file_close(file);
	return err;
}

int file_reserve(int fd, const char *name, uint64_t offset, uint64_t size)
{
	struct io_file *file;
	int err = io_file_open(fd, name, IO_FILE_WRITE, &file);

	if (err)
		return err;
	err = io_file_check(file, offset + size);
	io_file_close(file);
	if (err)
		return err;
	do
		err = fallocate(fd, 0, (off_t)offset, (off_t)size) ? last_errno() : 0;
	while (err == -EINTR);
	if (err == -ENOSPC || err == -EDQUOT || err == -EFBIG || err == -EIO)
		return fail_errno(err, "cannot reserve %s for %s", SIZE(size), name);
	return 0;
}
