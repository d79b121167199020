// SPDX-License-Identifier: MIT
#include "stage/workers/mapped.h"

#include <sys/mman.h>

#include "stage/cpu/sigbus.h"

/* Dropping pages interrupts every processor that runs one of our threads, so it must be rare. */
#define SMALLEST_SPAN (512 * KIB)

/* Pages beside a piece get mapped too. With more than this for each byte, pread() is cheaper. */
#define SPARSEST 16

/* A fault maps the cached pages of this much around it, unless the machine was set otherwise. */
#define FAULT_AROUND (64 * KIB)

/* Pieces that follow each other both in the file and in the slot. */
struct run {
	char *dst;
	const char *src;
	size_t size;
};

/*
 * Map the pages first, since a prefetch of an unmapped one does nothing. MADV_POPULATE_READ is no
 * faster, and holds the lock that every mmap() of the process needs, the driver's among them.
 */
static void touch(const char *src, size_t size)
{
	for (size_t at = 0; at < size; at += FAULT_AROUND)
		(void)*(const volatile char *)(src + at);
}

static void run_copy(const struct run *run, enum stores stores)
{
	touch(run->src, run->size);
	line_copy(run->dst, run->src, run->size, stores);
}

/* Gaps are skipped, and a slice's rows go straight to where they are sent from. */
static void copy_pieces(const struct batch *batch)
{
	const struct io_range *io = batch->ios;
	const char *map = batch->file->map;
	struct run run = { batch->memory, map, 0 };

	for (size_t i = 0; i < batch->piece_count; i++) {
		const struct cumoor_piece *piece = &batch->pieces[i];
		char *place = (char *)piece->src, *after = run.dst + run.size;
		char *dst = batch_joins(batch, i) ? after : place;
		const char *src;

		if (batch->in_run[i])
			continue;
		while (place >= io->buffer + (io->end - io->start))
			io++;
		src = map + io->start + (place - io->buffer);
		if (dst != after || src != run.src + run.size) {
			run_copy(&run, batch->stores);
			run = (struct run){ dst, src, 0 };
		}
		run.size += piece->size;
	}
	run_copy(&run, batch->stores);
}

static void copy_all(void *data)
{
	struct batch *batch = data;

	for (size_t i = 0; i < batch->run_count; i++) {
		const char *src = (char *)batch->file->map + batch->runs[i].offset;

		touch(src, batch->runs[i].size);
		tally_run_fill(&batch->runs[i], src, batch->stores);
	}
	copy_pieces(batch);
}

/*
 * The pages stay in the cache, but leave the process's resident size. A fault may have mapped the
 * rest of a folio, and pages around it. A worker that still needs those just faults again.
 */
static void drop_pages(const struct io_file *file, uint64_t start, uint64_t end)
{
	uintptr_t map = (uintptr_t)file->map;
	uintptr_t first = round_down(map + round_down(start, MAPPED_UNIT), FAULT_AROUND);
	uintptr_t last = round_up(map + round_up(end, MAPPED_UNIT), FAULT_AROUND);

	first = max_u64(first, map);
	madvise((void *)first, min_u64(last, map + file->size) - first, MADV_DONTNEED);
}

/* In the last page of a file that was cut short, a mapping gives zeros and no fault. */
static bool still_reaches(struct io_file *file, uint64_t end)
{
	char byte;
	struct io_range last = { .buffer = &byte, .start = end - 1, .end = end };

	return !io_file_move(file, &last, false);
}

bool mapped_fill(struct batch *batch)
{
	struct io_file *file = batch->file;
	uint64_t start = UINT64_MAX, end = 0;
	bool copied;

	/* The reader of host memory is the processor, which wants the bytes in its cache. */
	if (file->map == MAP_FAILED || (batch->on_host && batch->unwanted < batch->bytes))
		return false;
	for (size_t i = 0; i < batch->io_count; i++) {
		start = min_u64(start, batch->ios[i].start);
		end = max_u64(end, batch->ios[i].end);
	}
	if (end - start < SMALLEST_SPAN || end - start > SPARSEST * batch->bytes)
		return false;
	copied = sigbus_guard((char *)file->map + start, end - start, copy_all, batch);
	line_copy_fence();
	drop_pages(file, start, end);
	batch->packed = copied && still_reaches(file, end);
	return batch->packed;
}
