/* SPDX-License-Identifier: MIT */
/* Arrays that are stored as slices. */
#ifndef CUMOOR_SAFETENSORS_SLICES_ARRAY_H
#define CUMOOR_SAFETENSORS_SLICES_ARRAY_H

#include "sys/util.h"

#include "cumoor.h"

struct stored_slice {
	const struct cumoor_tensor *tensor;
	const uint64_t *start;
};

struct sliced_array {
	struct sliced_array *next;
	struct cumoor_tensor tensor; /* with no descriptor */
	struct stored_slice *slices; /* @tensor.slices of them */
	uint64_t *numbers;	     /* its shape, and each slice's start */
	char file[];		     /* which @tensor points to, so that a copy of it leads here */
};

/* NULL if @tensor is stored as it is. */
const struct sliced_array *sliced_array_of(const struct cumoor_tensor *tensor);

/*
 * Among @tensors, put each array in the place of its first slice, drop the others, and add it to
 * @arrays, which the caller frees even after a failure. Slices that do not make exactly one array
 * are -EINVAL if @strict, and otherwise stay as they are. Messages cite the tensors' files.
 */
int arrays_assemble(const struct cumoor_tensor **tensors, size_t *count, bool strict,
		    struct sliced_array **arrays);
void arrays_free(struct sliced_array *arrays);

/* Only the check, of @count tensors that are @stride bytes apart. */
int arrays_check(const struct cumoor_tensor *first, size_t count, size_t stride);

#endif
