// SPDX-License-Identifier: MIT
#include "stage/cache/page_cache.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "stage/cache/admission.h"
#include "stage/cache/file_map.h"
#include "stage/cache/footprint.h"
#include "stage/cache/marks.h"
#include "stage/cache/residency.h"

/*
 * Nothing smaller is fetched, so the rows of a slice are fetched together with the other ranks'
 * rows between them. It is also the most that every file system takes in one piece of advice.
 */
#define FETCH_UNIT (128 * KIB)
#define LARGE_REQUEST MIB

/* Reading ahead fetches a few megabytes past the end of a run, which is little beside this. */
#define LONG_RUN (32 * MIB)

/* A question that fetches a page costs a request, so a miss stands for this many more batches. */
#define BATCHES_OF_A_MISS 16

/* About as long as starting a large request takes. One who has stopped is not waited for. */
#define TURN_PAUSE_NS (200 * NS_PER_US)
#define TURN_ATTEMPTS 10

#define VERDICT_NS (2 * NS_PER_S)

struct page_cache {
	int fd;
	const char *name;
	uint64_t size;
	struct residency residency;
	atomic_int presumed_missing;

	/* The transfer's segments, taken as runs of the file that have no large gap. */
	uint64_t first, last, runs, expected;
	bool leaves_out; /* some segment is a slice whose neighbours may be another machine's */

	/* Set up at the first miss, so that reading a cached file pays for none of it. */
	struct mutex lock;
	bool prepared, local;
	enum {
		FETCH_EXACT, /* advise the kernel of each span */
		FETCH_AHEAD, /* and of what follows it, in whole large requests */
		FETCH_HUGE,  /* leave both to the faults of a mapping that asks for huge pages */
	} method;
	uint64_t mark;
	struct admission *admission;
	char *map; /* for populating; it is never read */
};

struct page_cache *page_cache_open(int fd, const char *name, uint64_t size)
{
	struct page_cache *cache = malloc(sizeof(*cache));

	if (!cache)
		return NULL;
	*cache = (struct page_cache){ .fd = fd, .name = name, .size = size, .map = MAP_FAILED };
	residency_open(&cache->residency, fd, size);
	return cache;
}

void page_cache_close(struct page_cache *cache)
{
	if (cache->map != MAP_FAILED)
		munmap(cache->map, cache->size);
	residency_close(&cache->residency);
	admission_release(cache->admission, cache->fd);
	free(cache);
}

void page_cache_expect(struct page_cache *cache, const struct segment *segment)
{
	bool rows_merge = segment->rows > 1 && segment->stride - segment->size < FETCH_UNIT;

	if (!cache->runs)
		cache->first = segment->offset;
	cache->runs += !cache->runs || segment->offset >= cache->last + FETCH_UNIT;
	cache->runs += rows_merge ? 0 : segment->rows - 1;
	cache->last = segment->offset + (segment->rows - 1) * segment->stride + segment->size;
	cache->expected += segment->rows * (rows_merge ? segment->stride : segment->size);
	cache->leaves_out |= segment->stride && !rows_merge;
}

/* Whether what follows the transfer's ranges is likely to be wanted, or too little to matter. */
static bool may_read_ahead(const struct page_cache *cache)
{
	if (cache->expected >= cache->size / 2 || cache->expected >= cache->runs * LONG_RUN)
		return true;
	if (cache->name)
		return !cache->leaves_out;
	/* A program that reads a file bit by bit has just had what comes before. */
	return cache->runs == 1 && cache->first > FETCH_UNIT &&
	       residency_has(&cache->residency, cache->first - FETCH_UNIT - 1,
			     cache->first - FETCH_UNIT);
}

/*
 * For a file that belongs to no open model. Judging it may take a look at every file of its folder,
 * so the last verdict is kept for a program that reads tensor by tensor.
 */
static bool file_fits(const struct page_cache *cache, const struct stat *st)
{
	static _Atomic uint64_t last; /* what was judged and when, with the verdict in bit 0 */
	uint64_t key = (cache->mark + cache->size + now_ns() / VERDICT_NS) << 1, known = last;
	char link[32], path[PATH_MAX] = "";
	bool fits;

	/* No restart will find a file that has no name, such as the spill file. */
	if (!st->st_nlink)
		return false;
	if (known >> 1 == key >> 1)
		return known & 1;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", cache->fd);
	if (readlink(link, path, sizeof(path) - 1) < 0)
		path[0] = '\0';
	fits = footprint_fits(path, cache->size);
	last = key | fits;
	return fits;
}

/* Only a file system without a device of its own is asked, since that may cost a request. */
static bool is_local(int fd, const struct stat *st)
{
	struct statfs fs;

	return major(st->st_dev) || (!fstatfs(fd, &fs) && (fs.f_type == OVERLAYFS_SUPER_MAGIC ||
							   fs.f_type == BTRFS_SUPER_MAGIC));
}

/*
 * Advice fills the cache a base page at a time, which takes more CPU time than a fast disk leaves.
 * These faults fill it with huge pages, where the file system has them. With base pages over
 * 4 KiB, a huge one is far too much to read at once.
 */
static bool ask_for_huge_pages(const struct page_cache *cache)
{
	return cache->local && getpagesize() == 4 * KIB &&
	       !madvise(cache->map, 0, MADV_POPULATE_READ) &&
	       !madvise(cache->map, cache->size, MADV_HUGEPAGE);
}

static void prepare(struct page_cache *cache)
{
	struct stat st = { 0 };

	assert_held(&cache->lock);
	cache->prepared = true;
	cache->map = file_map(cache->fd, cache->size);
	if (cache->map == MAP_FAILED || fstat(cache->fd, &st))
		return;
	cache->mark = mark_of_file(&st);
	cache->local = is_local(cache->fd, &st);
	if (may_read_ahead(cache))
		cache->method = ask_for_huge_pages(cache) ? FETCH_HUGE : FETCH_AHEAD;
	cache->admission = admission_find(cache->fd);
	if (!cache->admission)
		cache->admission = admission_hold(cache->fd, file_fits(cache, &st));
}

static bool is_cached(struct page_cache *cache, const struct io_range *io)
{
	if (cache->presumed_missing > 0) {
		cache->presumed_missing--;
		return false;
	}
	return residency_has(&cache->residency, io->start, io->end);
}

/* A disk takes many small direct reads well. A server is asked for each, one by one. */
static bool too_scattered(const struct page_cache *cache, const struct io_range *ios, size_t count)
{
	return !cache->local && count > 1 && ios[count / 2].end - ios[count / 2].start < FETCH_UNIT;
}

enum io_route page_cache_route(struct page_cache *cache, const struct io_range *ios, size_t count,
			       bool may_bypass)
{
	bool asks = cache->presumed_missing <= 0;

	if (is_cached(cache, &ios[count / 2]))
		return ROUTE_CACHED;
	mutex_lock(&cache->lock);
	if (!cache->prepared)
		prepare(cache);
	mutex_unlock(&cache->lock);
	if (!cache->admission)
		return may_bypass ? ROUTE_DISK : ROUTE_CACHED;
	if (may_bypass && !admission_grant(cache->admission, too_scattered(cache, ios, count)))
		return ROUTE_DISK;
	/* Fetching what was cached after all reads nothing, so this guess is safe. */
	if (asks && cache->residency.method == RESIDENCY_FAULT)
		cache->presumed_missing = BATCHES_OF_A_MISS;
	return ROUTE_FETCH;
}

/*
 * Two who advise the kernel of one range at once take its pages turn about, and so break it into
 * many small requests. Ranks do just that, since the same page has woken them all.
 */
static void take_turn(int owner, uint64_t mark)
{
	uint64_t seed = now_ns();

	for (int i = 0; i < TURN_ATTEMPTS; i++) {
		mark_set(owner, mark);
		if (!mark_is_set_by_another(owner, mark))
			return;
		mark_clear(owner, mark);
		sleep_ns(TURN_PAUSE_NS / 2 + random_next(&seed) % TURN_PAUSE_NS);
	}
}

/*
 * This starts the reads, and does not wait. The kernel cuts each piece of advice short at a size
 * that it does not tell, so small steps pick up whatever the first has left.
 */
static void advise(const struct page_cache *cache, uint64_t start, uint64_t end)
{
	int owner = marks_open();

	for (uint64_t at = start, stop; at < end; at = stop) {
		uint64_t mark = cache->mark + 1 + at / LARGE_REQUEST;

		stop = min_u64(round_up(at + 1, LARGE_REQUEST), end);
		take_turn(owner, mark);
		for (; at < stop; at += FETCH_UNIT)
			posix_fadvise(cache->fd, (off_t)at, (off_t)(stop - at),
				      POSIX_FADV_WILLNEED);
		mark_clear(owner, mark);
	}
	marks_close(owner);
}

size_t page_cache_fetch(struct page_cache *cache, const struct io_range *ios, size_t count,
			struct io_range *spans)
{
	size_t made = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t start = round_down(ios[i].start, FETCH_UNIT);
		uint64_t end = min_u64(round_up(ios[i].end, FETCH_UNIT), cache->size);

		if (made && start >= spans[made - 1].start && start <= spans[made - 1].end)
			spans[made - 1].end = max_u64(spans[made - 1].end, end);
		else
			spans[made++] = (struct io_range){ cache->map + start, start, end, NULL };
	}
	for (size_t i = 0; i < made; i++) {
		if (cache->method == FETCH_EXACT)
			advise(cache, spans[i].start, spans[i].end);
		else if (cache->method == FETCH_AHEAD)
			advise(cache, round_down(spans[i].start, LARGE_REQUEST),
			       round_up(spans[i].end, LARGE_REQUEST) + LARGE_REQUEST);
	}
	return made;
}

void page_cache_wait(const struct io_range *span)
{
	madvise(span->buffer, span->end - span->start, MADV_POPULATE_READ);
}

void page_cache_unmap(const struct io_range *span)
{
	madvise(span->buffer, span->end - span->start, MADV_DONTNEED);
}
