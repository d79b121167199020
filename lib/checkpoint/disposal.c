// SPDX-License-Identifier: MIT
#include "checkpoint/disposal.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "checkpoint/active.h"
#include "sys/containers/array.h"
#include "sys/thread.h"

#define WORTH_A_THREAD (16 * MIB)
#define MOST_FILES 4096 /* a process has only so many mappings */

/* A process that has been stopped, or the child of one that was killed, may keep its lock. */
#define PATIENCE_NS (60 * NS_PER_S)
#define POLL_NS (2 * NS_PER_MS)

/* Files are freed once no save has been under way for a moment, or else after the longest delay. */
#define QUIET_NS (50 * NS_PER_MS)
#define QUIET_POLL_NS (10 * NS_PER_MS)
#define LONGEST_DELAY_NS (PATIENCE_NS / 2)

#define ZFS_SUPER_MAGIC 0x2fc12fc1

struct disposal {
	int folder; /* locked for reading until the files have gone, for others to see */
	void **mappings;
	size_t count, room;
	uint64_t bytes;
};

/* The ID of the process that they belong to is in the high half, so a forked child has none. */
static _Atomic uint64_t under_way;

/* How many of this process's saves are waiting for the room. */
static atomic_uint waiters;

static uint64_t own_under_way(uint64_t value)
{
	return value >> 32 == (uint64_t)getpid() ? (uint32_t)value : 0;
}

static void under_way_add(int change)
{
	uint64_t old = under_way;

	while (!atomic_compare_exchange_weak(
		&under_way, &old, (uint64_t)getpid() << 32 | (own_under_way(old) + change)))
		;
}

/*
 * A network file system may keep an open file under another name. And on a disk that is nearly
 * full, the caller may count on the room.
 */
static bool may_linger(int fd, uint64_t bytes)
{
	static const uint32_t local[] = { EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
					  F2FS_SUPER_MAGIC, ZFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC,
					  TMPFS_MAGIC };
	struct statfs fs;

	if (fstatfs(fd, &fs) || (uint64_t)fs.f_bavail * fs.f_bsize < bytes)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(local); i++)
		if ((uint32_t)fs.f_type == local[i])
			return true;
	return false;
}

static struct disposal *disposal_new(const char *folder)
{
	struct disposal *disposal = calloc(1, sizeof(*disposal));

	if (!disposal)
		return NULL;
	disposal->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (disposal->folder >= 0 &&
	    !fcntl(disposal->folder, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK })) {
		under_way_add(1);
		return disposal;
	}
	if (disposal->folder >= 0)
		close(disposal->folder);
	free(disposal);
	return NULL;
}

/* Unlike a descriptor, a mapping can be kept from forked children, which may live for long. */
static void disposal_map(struct disposal *disposal, int fd, uint64_t size)
{
	void *mapping;

	if (disposal->count == MOST_FILES ||
	    array_grow(&disposal->mappings, &disposal->room, disposal->count))
		return;
	mapping = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
	if (mapping == MAP_FAILED)
		return;
	madvise(mapping, 1, MADV_DONTFORK);
	disposal->mappings[disposal->count++] = mapping;
	disposal->bytes += size;
}

void disposal_add(struct disposal **disposal, const char *folder, const char *path)
{
	struct stat st;
	int fd;

	if (lstat(path, &st) || !S_ISREG(st.st_mode) || (uint64_t)st.st_size < WORTH_A_THREAD)
		return;
	fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return;
	if (may_linger(fd, st.st_size + (*disposal ? (*disposal)->bytes : 0))) {
		if (!*disposal)
			*disposal = disposal_new(folder);
		if (*disposal)
			disposal_map(*disposal, fd, st.st_size);
	}
	close(fd);
}

/* What tmpfs keeps is memory, and freeing that is in no disk's way. */
static bool may_delay(const struct disposal *disposal)
{
	struct statfs fs;

	return !waiters && !fstatfs(disposal->folder, &fs) && fs.f_type != TMPFS_MAGIC &&
	       (uint64_t)fs.f_bavail * fs.f_bsize >= own_under_way(under_way) * disposal->bytes;
}

/*
 * A disk that is told of freed blocks writes less meanwhile, and a job often saves several files in
 * a row.
 */
static void wait_for_quiet(const struct disposal *disposal)
{
	uint64_t start = now_ns(), busy = start;

	while (may_delay(disposal) && now_ns() - busy < QUIET_NS &&
	       now_ns() - start < LONGEST_DELAY_NS) {
		sleep_ns(QUIET_POLL_NS);
		if (any_save_is_active())
			busy = now_ns();
	}
}

/* A forked child may share the descriptor, so closing it is not enough. */
static void disposal_end(struct disposal *disposal)
{
	for (size_t i = 0; i < disposal->count; i++)
		munmap(disposal->mappings[i], 1);
	fcntl(disposal->folder, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	close(disposal->folder);
	free(disposal->mappings);
	free(disposal);
	under_way_add(-1);
}

static void *disposal_run(void *disposal)
{
	wait_for_quiet(disposal);
	disposal_end(disposal);
	return NULL;
}

void disposal_start(struct disposal *disposal)
{
	pthread_t thread;

	if (!disposal)
		return;
	if (thread_start(&thread, "cumoor-delete", NULL, disposal_run, disposal))
		disposal_end(disposal);
	else
		pthread_detach(thread);
}

static bool is_locked(int folder)
{
	struct flock lock = { .l_type = F_WRLCK };

	return folder >= 0 && !fcntl(folder, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

void disposal_wait(const char *folder)
{
	int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	uint64_t deadline = now_ns() + PATIENCE_NS;

	waiters++;
	while ((own_under_way(under_way) || is_locked(fd)) && now_ns() < deadline)
		sleep_ns(POLL_NS);
	waiters--;
	if (fd >= 0)
		close(fd);
}
