/* SPDX-License-Identifier: MIT */
/* Turning the accesses that a caller lists into leases. */
#ifndef CUMOOR_BUFFER_ACCESS_H
#define CUMOOR_BUFFER_ACCESS_H

#include "buffer/lease.h"

/*
 * Check @accesses, and fill @merged, which has room for as many, with each buffer once and in the
 * order for leases_take(). Returns their number, or a negative errno.
 */
long accesses_merge(const struct cumoor_access *accesses, size_t count,
		    struct cumoor_access *merged);

/* Where @buffer is in such a list. */
size_t merged_find(const struct cumoor_access *merged, size_t count,
		   const struct cumoor_buffer *buffer);

#endif
