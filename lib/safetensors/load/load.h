/* SPDX-License-Identifier: MIT */
/* Loading boxes of tensors into memory. */
#ifndef CUMOOR_SAFETENSORS_LOAD_LOAD_H
#define CUMOOR_SAFETENSORS_LOAD_LOAD_H

#include "safetensors/load/reading.h"

/* Where one box goes. */
struct load_target {
	void *ptr; /* NULL for a new block of @bytes, which is for @tensor */
	size_t bytes;
	const struct cumoor_tensor *tensor;
	bool allocated;
};

/* The caller sets the first members, and zeroes the rest. */
struct load {
	struct cumoor_device *dev; /* may be NULL if all targets are host memory */
	cumoor_stream stream;
	cumoor_progress_fn progress;
	void *data;
	struct reading reading;
	struct load_target *targets; /* by their numbers in the reading */

	struct transfer *transfer;
	uint64_t reported_ns;
};

/* Where one of @extent's segments goes, once its target has memory. NULL if it goes nowhere. */
char *load_address(const struct load *load, const struct extent *extent,
		   const struct segment *segment);

/* Tell the caller now and then that @done bytes have come. -ECANCELED if it has had enough. */
int load_report(struct load *load, uint64_t done);

/* Read and check it all. After a failure no new block stays allocated. */
int load_run(struct load *load);

/* All of @tensor, into host memory. */
int load_to_host(const struct cumoor_tensor *tensor, void *dst);

#endif
