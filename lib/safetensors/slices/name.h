/* SPDX-License-Identifier: MIT */
/*
 * A slice is stored as a tensor whose name says where it belongs: "u[0:64,32:48] of [128,48]". An
 * empty one has 0:0 in every dimension. Users store these, so none of this may ever change.
 */
#ifndef CUMOOR_SAFETENSORS_SLICES_NAME_H
#define CUMOOR_SAFETENSORS_SLICES_NAME_H

#include "safetensors/slices/box.h"

/* What a slice of @array is stored as. It is malloc'ed, or NULL if there is no memory. */
char *slice_name(const char *array, const struct box *box);

/*
 * Whether @tensor is a slice by its name and its shape. Then @box gets its shape, start and count,
 * and the array's name is the first @length bytes of its own.
 */
bool slice_parse(const struct cumoor_tensor *tensor, struct box *box, size_t *length);

struct list_text {
	char s[BOX_DIMS * 21 + 8];
};

/* "[128,48]", or the start of that if it has too many numbers. */
struct list_text list_format(const uint64_t *numbers, size_t count);

#endif
