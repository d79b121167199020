/* SPDX-License-Identifier: MIT */
/* Checking the memory that a program names for a slice, to save from or to load into. */
#ifndef CUMOOR_CHECKPOINT_SLICE_H
#define CUMOOR_CHECKPOINT_SLICE_H

#include "safetensors/slices/box.h"

/* For a @box that is not empty. Unless it is a buffer, set whether it is the @host's. */
int slice_check_memory(struct cumoor_device *dev, const struct cumoor_slice *slice,
		       const struct box *box, bool *host);

#endif
