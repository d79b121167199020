// SPDX-License-Identifier: MIT
/*
 * Comparing every pair of slices would take too long with thousands of ranks. Instead each element
 * gets a weight that is as good as random, chosen so that the weight of a box is a short product.
 * Slices that are wrong then have the array's weight by a chance of about one in 2^55. Where the
 * weights differ, they also differ in one half of the array, and so on down to one element.
 */
#include "safetensors/slices/cover.h"

#include "safetensors/slices/name.h"
#include "sys/error.h"

#define PRIME ((1ULL << 61) - 1)

struct bounds {
	uint64_t start[BOX_DIMS], end[BOX_DIMS];
};

/* The weights, along @dim, of all that comes before @index. */
static uint64_t weight_before(size_t dim, uint64_t index)
{
	uint64_t state = dim;

	state = random_next(&state) ^ index;
	return random_next(&state) % PRIME;
}

/* Of what a box has within @bounds. */
static uint64_t weight_of(const uint64_t *start, const uint64_t *count, size_t dims,
			  const struct bounds *bounds)
{
	uint64_t weight = 1;

	for (size_t i = 0; i < dims; i++) {
		uint64_t first = max_u64(start[i], bounds->start[i]);
		uint64_t end = min_u64(start[i] + count[i], bounds->end[i]);

		if (first >= end)
			return 0;
		weight = (unsigned __int128)weight *
			 (PRIME + weight_before(i, end) - weight_before(i, first)) % PRIME;
	}
	return weight;
}

static bool is_covered(const struct sliced_array *array, const struct bounds *bounds)
{
	static const uint64_t origin[BOX_DIMS];
	size_t dims = array->tensor.dims;
	uint64_t sum = 0;

	for (size_t i = 0; i < array->tensor.slices; i++) {
		const struct stored_slice *slice = &array->slices[i];

		sum = (sum + weight_of(slice->start, slice->tensor->shape, dims, bounds)) % PRIME;
	}
	return sum == weight_of(origin, array->tensor.shape, dims, bounds);
}

static void narrow_to_one_element(const struct sliced_array *array, struct bounds *bounds)
{
	for (size_t i = 0; i < array->tensor.dims; i++) {
		while (bounds->end[i] - bounds->start[i] > 1) {
			uint64_t end = bounds->end[i];

			bounds->end[i] -= (end - bounds->start[i]) / 2;
			if (is_covered(array, bounds)) {
				bounds->start[i] = bounds->end[i];
				bounds->end[i] = end;
			}
		}
	}
}

static int fail_at(const struct sliced_array *array, const struct bounds *element)
{
	struct list_text index = list_format(element->start, array->tensor.dims);
	const struct cumoor_tensor *first = NULL;

	for (size_t i = 0; i < array->tensor.slices; i++) {
		const struct cumoor_tensor *tensor = array->slices[i].tensor;

		if (!weight_of(array->slices[i].start, tensor->shape, tensor->dims, element))
			continue;
		if (first)
			return fail(-EINVAL,
				    "\"%.300s\" in %s and \"%.300s\" in %s overlap at element %s",
				    first->name, first->file, tensor->name, tensor->file, index.s);
		first = tensor;
	}
	return fail(-EINVAL, "its slices leave a gap: none has element %s", index.s);
}

int cover_check(const struct sliced_array *array)
{
	struct bounds bounds = { 0 };

	for (size_t i = 0; i < array->tensor.dims; i++)
		bounds.end[i] = array->tensor.shape[i];
	if (is_covered(array, &bounds))
		return 0;
	narrow_to_one_element(array, &bounds);
	return fail_at(array, &bounds);
}
