/* SPDX-License-Identifier: MIT */
/* Composing a file's header. */
#ifndef CUMOOR_CHECKPOINT_WRITE_HEADER_H
#define CUMOOR_CHECKPOINT_WRITE_HEADER_H

#include "checkpoint/write/item.h"

/* Of the program's keys and values. */
int metadata_check(const char *const *metadata);

/*
 * With its length and padding, and room for a checksum of every @step bytes of @items. Free
 * @header's memory even after a failure.
 */
int header_make(struct segment *header, const struct item *items, size_t count,
		const char *const *metadata, uint64_t step);

#endif
