// SPDX-License-Identifier: MIT
#include "stage/spill.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "sys/containers/array.h"
#include "sys/error.h"
#include "sys/lock.h"
#include "sys/process.h"
#include "sys/settings.h"

#define SMALLEST_LOG2 12

/* The file is sparse, so rounding each range up to a power of two wastes only offsets. */
struct free_ranges {
	uint64_t *offsets;
	size_t count, room;
};

static struct mutex lock;
static struct free_ranges unused[64];
static uint64_t end;
static int file = -1;

static unsigned int rounded_log2(size_t size)
{
	return size <= 1 << SMALLEST_LOG2 ? SMALLEST_LOG2 : log2_floor(size - 1) + 1;
}

/* For file systems without O_TMPFILE, such as NFS. */
static int open_and_unlink(void)
{
	char *path;
	int fd;

	if (asprintf(&path, "%s/.cumoor-spill-XXXXXX", settings.spill_dir) < 0)
		return -ENOMEM;
	fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		fd = last_errno();
	else
		unlink(path);
	free(path);
	return fd;
}

static int file_open(void)
{
	int fd;

	process_plug_streams();
	fd = open(settings.spill_dir, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		fd = errno == EOPNOTSUPP || errno == EISDIR ? open_and_unlink() : last_errno();
	if (fd < 0)
		return fail_errno(fd, "CUMOOR_SPILL_DIR: cannot make a file in %s",
				  settings.spill_dir);
	file = fd;
	return 0;
}

int spill_reserve(size_t size, int *fd, uint64_t *offset)
{
	struct free_ranges *same = &unused[rounded_log2(size)];
	int err;

	mutex_lock(&lock);
	err = file < 0 ? file_open() : 0;
	*fd = file;
	if (!err && same->count) {
		*offset = same->offsets[--same->count];
	} else if (!err) {
		*offset = end;
		end += 1ULL << rounded_log2(size);
	}
	mutex_unlock(&lock);
	return err;
}

/* Where holes cannot be punched the blocks serve the next spill. */
void spill_release(size_t size, uint64_t offset)
{
	struct free_ranges *same = &unused[rounded_log2(size)];

	fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
		  (off_t)1 << rounded_log2(size));
	mutex_lock(&lock);
	if (!array_grow(&same->offsets, &same->room, same->count))
		same->offsets[same->count++] = offset;
	mutex_unlock(&lock);
}
