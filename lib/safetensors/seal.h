/* SPDX-License-Identifier: MIT */
/*
 * A file's checksums, as its header records them. Users store these, so none of this may change.
 *
 *	"cumoor.checksums":MARK"HEADER xxh3 NAMELESS STEP SUMS"MARK
 *
 * HEADER is the XXH3 of the header's text, with zeros in its own place. NAMELESS covers the same
 * but for the tensors' names, with zeros in both places. SUMS are each tensor's checksums, in the
 * order of the file: one for every STEP bytes, counted from the start of the tensor's first page,
 * the last taking what is left. Each number but STEP has 16 hexadecimal digits.
 *
 * A tool that rewrites the file may copy the entry, but it writes its own JSON, and so drops the
 * MARKs, which are white space. A header that has either MARK is therefore cumoor's own, and must
 * match. One that has neither may describe other bytes, and its entry means nothing.
 */
#ifndef CUMOOR_SAFETENSORS_SEAL_H
#define CUMOOR_SAFETENSORS_SEAL_H

#include <stdio.h>

#include "cumoor.h"
#include "stage/tally.h"

#define SEAL_KEY "cumoor.checksums"

/* The STEP for a file with @bytes of tensors. */
uint64_t seal_step(uint64_t bytes);

/* How many checksums a tensor of @bytes has. */
size_t seal_count(uint64_t bytes, uint64_t step);

/* Give @tally the ranges of a tensor that lies at @offset of its file. */
void seal_add_ranges(struct tally *tally, uint64_t offset, uint64_t bytes, uint64_t step);

/* Write the entry, with room for @count checksums. */
void seal_put(FILE *out, uint64_t step, size_t count);

/* Fill that room in the header's @text, and then its own two checksums. */
void seal_close(char *text, size_t size, const struct tally *tally);

/* Whether the header's @text is cumoor's own. */
bool seal_is_present(const char *text, size_t size);

enum seal_state {
	SEAL_WHOLE,
	SEAL_RENAMED, /* all but the names is whole, and only an index can tell if those are */
	SEAL_BROKEN,
};

/* Of a header that is cumoor's own. This blanks the checksums that it compares. */
enum seal_state seal_check(char *text, size_t size);

/* -EBADMSG */
int seal_fail_damaged(void);

/* The checksums in the entry's @value. NULL, and no error, for a later release's kind. */
int seal_read(const char *value, const struct cumoor_tensor *tensors, size_t count,
	      struct tally **recorded);

#endif
