/* SPDX-License-Identifier: MIT */
/* Reads like the public ones, of a segment that is not empty and whose @tally may be NULL. */
#ifndef CUMOOR_STAGE_READ_WRITE_H
#define CUMOOR_STAGE_READ_WRITE_H

#include "cumoor.h"
#include "stage/tally.h"

/* cumoor_read(), which also adds the bytes to @tally. */
int read_tallied(struct cumoor_device *dev, const struct cumoor_segment *segment,
		 struct tally *tally, cumoor_stream s);

/* cumoor_read_async(), whose wait verifies @tally. It owns that, even if it fails. */
int read_verified_async(struct cumoor_device *dev, const struct cumoor_segment *segment,
			struct tally *tally, cumoor_stream s, struct cumoor_request **request);

#endif
