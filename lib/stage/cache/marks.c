// SPDX-License-Identifier: MIT
#include "stage/cache/marks.h"

#include <fcntl.h>
#include <unistd.h>

#include "sys/util.h"

uint64_t mark_of_file(const struct stat *st)
{
	uint64_t device = st->st_dev, both = random_next(&device) ^ st->st_ino;

	return random_next(&both);
}

int marks_open(void)
{
	return open("/dev/shm", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

void marks_close(int owner)
{
	if (owner >= 0)
		close(owner);
}

/* Returns the type of lock that the kernel reports. */
static int lock_call(int owner, uint64_t mark, int command, short type)
{
	struct flock byte = { .l_type = type, .l_start = (off_t)(mark % INT64_MAX), .l_len = 1 };

	return fcntl(owner, command, &byte) ? F_UNLCK : byte.l_type;
}

void mark_set(int owner, uint64_t mark)
{
	lock_call(owner, mark, F_OFD_SETLK, F_RDLCK);
}

void mark_clear(int owner, uint64_t mark)
{
	lock_call(owner, mark, F_OFD_SETLK, F_UNLCK);
}

bool mark_is_set_by_another(int owner, uint64_t mark)
{
	return lock_call(owner, mark, F_OFD_GETLK, F_WRLCK) != F_UNLCK;
}
