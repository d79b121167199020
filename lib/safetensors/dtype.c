// SPDX-License-Identifier: MIT
#include "safetensors/dtype.h"

#include <string.h>

#include "safetensors/json.h"
#include "sys/error.h"

/* So that any shape is short enough to be read again. */
#define MAX_DIMS (MAX_VALUE / 32)

static const struct {
	const char *name;
	unsigned int bits;
} dtypes[] = {
	{ "BF16", 16 },	  { "F16", 16 },    { "F32", 32 },	  { "F64", 64 },
	{ "C64", 64 },	  { "BOOL", 8 },    { "U8", 8 },	  { "I8", 8 },
	{ "U16", 16 },	  { "I16", 16 },    { "U32", 32 },	  { "I32", 32 },
	{ "U64", 64 },	  { "I64", 64 },    { "F8_E4M3", 8 },	  { "F8_E5M2", 8 },
	{ "F8_E8M0", 8 }, { "F6_E2M3", 6 }, { "F8_E4M3FNUZ", 8 }, { "F8_E5M2FNUZ", 8 },
	{ "F6_E3M2", 6 }, { "F4", 4 },
};

int dtype_set(struct cumoor_tensor *tensor, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(dtypes); i++) {
		if (!strcmp(name, dtypes[i].name)) {
			tensor->dtype = dtypes[i].name;
			tensor->bits = dtypes[i].bits;
			return 0;
		}
	}
	return fail(-EINVAL, "its dtype \"%.40s\" is unknown", name);
}

int tensor_measure(const struct cumoor_tensor *tensor, uint64_t *bytes)
{
	uint64_t elements = 1, bits;
	bool overflows = false;

	for (size_t i = 0; i < tensor->dims; i++)
		overflows |= __builtin_mul_overflow(elements, tensor->shape[i], &elements);
	if (overflows || __builtin_mul_overflow(elements, tensor->bits, &bits))
		return fail(-EINVAL, "has a shape whose size overflows 64 bits");
	if (bits % 8)
		return fail(-EINVAL,
			    "has %s elements of %u bits, which is no whole number of bytes",
			    COUNT(elements), tensor->bits);
	*bytes = bits / 8;
	return 0;
}

int array_describe(struct cumoor_tensor *array, const struct cumoor_slice *slice)
{
	int err = 0;

	if (!slice->dtype || (slice->dims && !slice->shape))
		return fail(-EINVAL, "its dtype or shape is NULL");
	if (slice->dims > MAX_DIMS)
		return fail(-EINVAL, "it has more than %s dimensions", COUNT(MAX_DIMS));
	for (size_t i = 0; i < slice->dims; i++)
		if (slice->shape[i] > INT64_MAX)
			return fail(-EINVAL, "its dimension %zu is 2^63 or more", i);
	*array = (struct cumoor_tensor){ .name = slice->name,
					 .dtype = COMPLEX,
					 .shape = slice->shape,
					 .dims = slice->dims,
					 .bits = COMPLEX_BITS };
	if (strcmp(slice->dtype, COMPLEX) != 0)
		err = dtype_set(array, slice->dtype);
	if (!err && tensor_measure(array, &array->bytes))
		return fail(-EINVAL, "it %s", cumoor_error());
	return err;
}
