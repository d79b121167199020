// SPDX-License-Identifier: MIT
#include "stage/cache/file_map.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "sys/settings.h"

/* After mlockall(), mapping it as readable at once would read all of it in, and lock it there. */
void *file_map(int fd, size_t size)
{
	void *map = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		return map;
	munlock(map, size);
	if (!mprotect(map, size, PROT_READ))
		return map;
	munmap(map, size);
	return MAP_FAILED;
}

/* The mapping might fit, and then leave no room for the memory that the file is to be read into. */
static bool address_space_is_limited(void)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY;
}

static bool may_have_holes(int fd)
{
	struct stat st;

	return fstat(fd, &st) || st.st_blocks * S_BLKSIZE < st.st_size;
}

void *file_map_for_copying(int fd, size_t size)
{
	/* Only tmpfs and hugetlbfs have seals. There, a fault in a hole fills it for good. */
	bool in_memory = fcntl(fd, F_GET_SEALS) >= 0;
	void *map;

	if (!settings.io_map || address_space_is_limited() || (in_memory && may_have_holes(fd)))
		return MAP_FAILED;
	map = file_map(fd, size);
	/*
	 * Dropping a page otherwise marks it as used, under a lock that all workers share. That is
	 * worth it only where it keeps a disk's file in the cache.
	 */
	if (map != MAP_FAILED && in_memory)
		madvise(map, size, MADV_SEQUENTIAL);
	return map;
}
