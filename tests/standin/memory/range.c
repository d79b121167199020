// SPDX-License-Identifier: MIT
/*
 * The addresses that the driver knows. A device address faults when the CPU touches it: its bytes
 * are in a backing, which is a file in memory so that another process can have them too.
 */

#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

struct range *ranges;

CUresult backing_new(int fd, size_t size, int card, size_t charged, struct backing **backing)
{
	char *bytes = MAP_FAILED;
	bool made = fd < 0;

	if (made)
		fd = memfd_create("standin", MFD_CLOEXEC);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (size <= STANDIN_CARD_BYTES && (!made || !ftruncate(fd, (off_t)size)))
		bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		goto close_file;
	if (card_charge(card, charged))
		goto unmap;
	*backing = malloc(sizeof(**backing));
	if (!*backing)
		abort();
	**backing = (struct backing){ fd, card, 1, size, charged, bytes };
	return CUDA_SUCCESS;

unmap:
	munmap(bytes, size);
close_file:
	close(fd);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

void backing_put(struct backing *backing)
{
	if (--backing->refs)
		return;
	card_refund(backing->card, backing->charged);
	munmap(backing->bytes, backing->size);
	close(backing->fd);
	free(backing);
}

/* Aligned as the driver's are. What has just been freed tends to come back, as it does there. */
static CUdeviceptr addresses_new(size_t size, enum kind kind)
{
	int protection = kind == PINNED || kind == MANAGED ? PROT_READ | PROT_WRITE : PROT_NONE;
	int sharing = kind == PINNED ? MAP_SHARED : MAP_PRIVATE; /* with forked children */
	size_t whole = round_up(size, GRANULE);
	char *start = mmap(NULL, whole + GRANULE, protection,
			   sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t before = round_up((size_t)start, GRANULE) - (size_t)start;

	if (start == MAP_FAILED)
		abort();
	if (before)
		munmap(start, before);
	munmap(start + before + whole, GRANULE - before);
	return (CUdeviceptr)start + before;
}

struct range *range_add(struct range range)
{
	static unsigned long long last_id;
	struct range *added = malloc(sizeof(*added));

	if (!added)
		abort();
	if (!range.base)
		range.base = addresses_new(range.size, range.kind);
	range.id = ++last_id;
	range.next = ranges;
	*added = range;
	ranges = added;
	return added;
}

void range_remove(struct range *range)
{
	struct range **link = &ranges;

	while (*link != range)
		link = &(*link)->next;
	*link = range->next;
	if (range->kind != MAPPED && range->kind != REGISTERED)
		munmap((void *)range->base, round_up(range->size, GRANULE));
	if (range->kind == PINNED || range->kind == REGISTERED)
		card_refund(HOST, range->size);
	if (range->backing)
		backing_put(range->backing);
	free(range);
}

void ranges_remove(CUcontext ctx)
{
	for (struct range *range = ranges, *next; range; range = next) {
		next = range->next;
		if (range->ctx == ctx)
			range_remove(range);
	}
}

static struct range *find(CUdeviceptr ptr, bool reservation)
{
	struct range *range = ranges;

	while (range &&
	       (ptr - range->base >= range->size || (range->kind == RESERVED) != reservation))
		range = range->next;
	return range;
}

struct range *range_find(CUdeviceptr ptr)
{
	return find(ptr, false);
}

struct range *reservation_find(CUdeviceptr ptr)
{
	return find(ptr, true);
}
