// SPDX-License-Identifier: MIT
#include "stage/cache/residency.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stage/cache/file_map.h"
#include "sys/util.h"

/* The cache holds a file in aligned pieces, and one fault maps one, of at most about this size. */
#define LARGEST_FOLIO (2 * MIB)

static bool mincore_has(const struct residency *residency, uint64_t at)
{
	unsigned char resident = 1;

	mincore(residency->map + round_down(at, getpagesize()), 1, &resident);
	return resident & 1;
}

void residency_open(struct residency *residency, int fd, uint64_t size)
{
	*residency = (struct residency){ .method = RESIDENCY_NOWAIT, .fd = fd, .map = MAP_FAILED };
	if (size == UINT64_MAX)
		return;
	/* Only files of tmpfs and hugetlbfs have seals. Unlike fstatfs(), this asks no server. */
	if (fcntl(fd, F_GET_SEALS) >= 0) {
		residency->method = RESIDENCY_ALWAYS;
		return;
	}
	residency->map_size = round_up(size, LARGEST_FOLIO) + LARGEST_FOLIO;
	residency->map = file_map(fd, residency->map_size);
	if (residency->map == MAP_FAILED)
		return;
	/* Of a file that we may not write, mincore() claims every page, even one past the end. */
	residency->method = RESIDENCY_MINCORE;
	if (mincore_has(residency, residency->map_size - 1)) {
		residency->method = RESIDENCY_FAULT;
		madvise(residency->map, residency->map_size, MADV_RANDOM);
	}
}

void residency_close(struct residency *residency)
{
	if (residency->map != MAP_FAILED)
		munmap(residency->map, residency->map_size);
}

static long major_faults(void)
{
	struct rusage usage = { 0 };

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_majflt;
}

/*
 * The kernel does the touching, so a file that was cut short gives an error and no SIGBUS. This
 * futex call only compares a word, wakes nobody, and is in every kernel and sandbox.
 */
static bool fault_has(const struct residency *residency, uint64_t at)
{
	char *word = residency->map + round_down(at, sizeof(uint32_t));
	long before = major_faults();
	bool cached;

	syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0);
	cached = major_faults() == before;
	madvise(residency->map + round_down(at, LARGEST_FOLIO), LARGEST_FOLIO, MADV_DONTNEED);
	return cached;
}

static bool nowait_has(const struct residency *residency, uint64_t at)
{
	char byte;
	struct iovec one = { &byte, 1 };

	return preadv2(residency->fd, &one, 1, (off_t)at, RWF_NOWAIT) >= 0 || errno != EAGAIN;
}

bool residency_has(const struct residency *residency, uint64_t start, uint64_t end)
{
	/* An earlier question may have fetched its page, so each one tries another. */
	uint64_t seed = now_ns(), at = start + random_next(&seed) % (end - start);

	switch (residency->method) {
	case RESIDENCY_MINCORE:
		return mincore_has(residency, at) && mincore_has(residency, end - 1);
	case RESIDENCY_FAULT:
		return fault_has(residency, at);
	case RESIDENCY_NOWAIT:
		return nowait_has(residency, at);
	default:
		return true;
	}
}
