/* SPDX-License-Identifier: MIT */
/* Between files and memory. */
#ifndef CUMOOR_STAGE_TRANSFER_H
#define CUMOOR_STAGE_TRANSFER_H

#include "stage/request.h"

/* -EINVAL unless the range is one kind of memory; then say in @segment which. @dev may be NULL. */
int segment_classify(struct cumoor_device *dev, struct segment *segment);

/* Whether it is faster on the caller's thread, and so needs no stager. */
bool transfer_is_small(uint64_t bytes, size_t segments);

/*
 * Start a request whose memory is ready. A small one is carried out here, with its copies on @s.
 * On failure it is still the caller's to free.
 */
int transfer_start(struct cumoor_request *request, cumoor_stream s);

#endif
