/* SPDX-License-Identifier: MIT */
/*
 * Computing checksums from bytes that pass by in any order, on any threads, and cut anywhere.
 *
 * A checksum covers a range of a file. It is the sum, modulo 2^64, of a term for each 4 KiB page of
 * the file that the range touches: the XXH3 of the range's bytes in page n, times 2n + 1. Files
 * store these, so none of this may ever change.
 */
#ifndef CUMOOR_STAGE_TALLY_H
#define CUMOOR_STAGE_TALLY_H

#include <stdatomic.h>

#include "stage/cpu/line_copy.h"
#include "sys/lock.h"

#define CHECKSUM_PAGE (4 * KIB)

struct checksum {
	uint64_t start, end;
	_Atomic uint64_t sum;
};

struct tally {
	const char *file, *tensor; /* for tally_verify()'s message */
	struct mutex lock;
	struct cut_page *cut_pages; /* of which only some bytes have come */
	size_t count;
	struct checksum checksums[]; /* in the order of the file */
};

/* Bytes that follow each other in a file and in memory. Each is added to a tally once. */
struct tally_run {
	struct tally *tally;
	char *bytes;
	uint64_t offset;
	size_t size;
	bool wanted;  /* false if they are read only to be added */
	size_t added; /* by tally_run_fill(), from the first page boundary on */
};

/* With no ranges yet, and @room for so many. NULL if there is no memory. */
struct tally *tally_new(size_t room);
void tally_free(struct tally *tally);

/* Forget the bytes that have been added. */
void tally_reset(struct tally *tally);

/* Give it another range, which comes to zero if its bytes are as @recorded. */
void tally_expect(struct tally *tally, const struct checksum *recorded);

/* A copy of one that has had no bytes, with its own copies of the names. NULL if out of memory. */
struct tally *tally_copy(const struct tally *tally);

/* The first of @checksums that ends after @offset. */
size_t checksums_find(const struct checksum *checksums, size_t count, uint64_t offset);

/*
 * Fill @run, which lies in one tensor, from @src, and add its whole pages while they are in the
 * processor's cache. It takes no lock, and may be abandoned at any read of @src.
 */
void tally_run_fill(struct tally_run *run, const char *src, enum stores stores);

/* Add whatever of @run has not been added. */
int tally_run_add(const struct tally_run *run);

/* Once all bytes have been added: -EBADMSG unless every range is as it was expected. */
int tally_verify(const struct tally *tally);

#endif
