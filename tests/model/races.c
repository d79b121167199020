// SPDX-License-Identifier: MIT
/* Saves that meet at the worst moment. A hook runs the second in the middle of the first. */

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "model/checkpoint.h"

#define SHARDED OPTIONS(.shard_bytes = 2500)

/* It runs before each lock is taken, and gives an errno to refuse that. */
static int (*before_lock)(int fd);

int fcntl64(int fd, int cmd, ...)
{
	va_list args;
	void *arg;
	int error;

	va_start(args, cmd);
	arg = va_arg(args, void *);
	va_end(args);
	error = (cmd == F_OFD_SETLK || cmd == F_OFD_SETLKW) && before_lock ? before_lock(fd) : 0;
	if (!error)
		return (int)syscall(SYS_fcntl, fd, cmd, arg);
	errno = error;
	return -1;
}

static int save(const char *path, unsigned int version, const struct cumoor_save_options *options)
{
	return cumoor_save(NULL, path, checkpoint_new(version, 1000)->entries, TENSORS, options,
			   NULL);
}

/* One sweep removes the lease, and the next one makes it again. */
static int replace_lease(int fd)
{
	char link[32], path[512] = "";

	before_lock = NULL;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	ck_assert_int_gt(readlink(link, path, sizeof(path) - 1), 0);
	OK(unlink(path));
	OK(close(creat(path, 0600)));
	return 0;
}

static bool save_beside(uint64_t done, uint64_t total, void *data)
{
	return !save("other", 2, NULL);
}

TEST(a_draft_that_was_taken_for_dead_is_begun_again)
{
	before_lock = replace_lease;
	OK(save("m", 1, OPTIONS(.progress = save_beside)));
	ck_assert(!before_lock && version_at("m") == 1 && !count_files(".cumoor*"));
}
