/* SPDX-License-Identifier: MIT */
/* The types of elements, and the sizes of tensors. */
#ifndef CUMOOR_SAFETENSORS_DTYPE_H
#define CUMOOR_SAFETENSORS_DTYPE_H

#include "cumoor.h"

/*
 * The format has no complex doubles. They are stored as doubles with a last dimension of 2, and the
 * metadata has COMPLEX under this prefix and the tensor's name.
 */
#define DTYPE_KEY "cumoor.dtype."
#define COMPLEX "C128"
#define COMPLEX_BITS 128
#define COMPLEX_PART "F64"

/* Set the dtype and bits of @tensor, to one of the format's. */
int dtype_set(struct cumoor_tensor *tensor, const char *name);

/* By its shape and bits. The message continues a sentence that starts with its name. */
int tensor_measure(const struct cumoor_tensor *tensor, uint64_t *bytes);

/* Check what @slice says of its whole array, which @array then describes. */
int array_describe(struct cumoor_tensor *array, const struct cumoor_slice *slice);

#endif
