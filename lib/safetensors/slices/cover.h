/* SPDX-License-Identifier: MIT */
/* Whether slices hold each element of their array exactly once. */
#ifndef CUMOOR_SAFETENSORS_SLICES_COVER_H
#define CUMOOR_SAFETENSORS_SLICES_COVER_H

#include "safetensors/slices/array.h"

/* -EINVAL, naming an element that no slice holds, or two slices that overlap. */
int cover_check(const struct sliced_array *array);

#endif
