// SPDX-License-Identifier: MIT
#include "safetensors/slices/array.h"

#include <string.h>

#include "safetensors/dtype.h"
#include "safetensors/slices/cover.h"
#include "safetensors/slices/name.h"
#include "sys/error.h"

/* A tensor, under the name of its array. One that is no slice is all of that. */
struct member {
	const struct cumoor_tensor *tensor;
	size_t length; /* of that name */
	size_t position;
	bool is_slice;
};

const struct sliced_array *sliced_array_of(const struct cumoor_tensor *tensor)
{
	return tensor->fd < 0 ? container_of(tensor->file, struct sliced_array, file) : NULL;
}

static int compare_arrays(const struct member *a, const struct member *b)
{
	return compare_u64(a->length, b->length)
		       ?: memcmp(a->tensor->name, b->tensor->name, a->length);
}

/* A whole tensor comes before any slices of its name. */
static int by_array(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	return compare_arrays(a, b) ?: compare_u64(a->is_slice, b->is_slice) ?: compare_u64(a->position, b->position);
}

static void member_box(const struct member *member, struct box *box)
{
	size_t length;

	if (!member->is_slice || !slice_parse(member->tensor, box, &length))
		box_whole(box, member->tensor);
}

static int array_new(const struct member *first, size_t count, struct sliced_array **arrays)
{
	size_t size = strlen(first->tensor->file) + 1;
	struct sliced_array *array = calloc(1, sizeof(*array) + size);
	struct box box;

	if (!array)
		return fail_no_memory();
	array->next = *arrays;
	*arrays = array;
	member_box(first, &box);
	array->slices = calloc(count, sizeof(*array->slices));
	array->numbers = calloc(count * box.dims + box.dims + 1, sizeof(*array->numbers));
	array->tensor =
		(struct cumoor_tensor){ .struct_size = sizeof(array->tensor),
					.name = strndup(first->tensor->name, first->length),
					.dtype = first->tensor->dtype,
					.shape = array->numbers,
					.dims = box.dims,
					.bits = first->tensor->bits,
					.fd = -1,
					.file = memcpy(array->file, first->tensor->file, size) };
	if (!array->slices || !array->numbers || !array->tensor.name)
		return fail_no_memory();
	memcpy(array->numbers, box.shape, box.dims * sizeof(*box.shape));
	if (tensor_measure(&array->tensor, &array->tensor.bytes))
		return fail(-EINVAL, "it %s", cumoor_error());
	return 0;
}

static int array_add(struct sliced_array *array, const struct member *member)
{
	const struct cumoor_tensor *tensor = member->tensor;
	struct cumoor_tensor *whole = &array->tensor;
	size_t size = whole->dims * sizeof(*whole->shape);
	uint64_t *start = array->numbers + (whole->slices + 1) * whole->dims;
	struct box box;

	member_box(member, &box);
	if (strcmp(tensor->dtype, whole->dtype) != 0 || box.dims != whole->dims ||
	    memcmp(box.shape, whole->shape, size) != 0)
		return fail(-EINVAL, "it is %s %s in %s, but %s %s in %s", whole->dtype,
			    list_format(whole->shape, whole->dims).s, whole->file, tensor->dtype,
			    list_format(box.shape, box.dims).s, tensor->file);
	array->slices[whole->slices++] =
		(struct stored_slice){ tensor, memcpy(start, box.start, size) };
	if (!whole->unchecked && tensor->bytes)
		whole->unchecked = tensor->unchecked;
	return 0;
}

static int array_make(const struct member *members, size_t count, struct sliced_array **arrays)
{
	int err = members->tensor->dims > BOX_DIMS
			  ? fail(-EINVAL, "it has too many dimensions to have slices")
			  : array_new(members, count, arrays);

	for (size_t i = 0; i < count && !err; i++)
		err = array_add(*arrays, &members[i]);
	if (!err)
		err = cover_check(*arrays);
	if (err)
		error_prefix("array \"%.*s\"", (int)min_u64(members->length, 200),
			     members->tensor->name);
	return err;
}

static int group_replace(const struct cumoor_tensor **tensors, const struct member *members,
			 size_t count, struct sliced_array **arrays)
{
	int err = array_make(members, count, arrays);

	if (err)
		return err;
	/* Beside a whole tensor, slices are empty, and it is left as it is. */
	if (members->is_slice)
		tensors[members->position] = &(*arrays)->tensor;
	for (size_t i = 1; i < count; i++)
		tensors[members[i].position] = NULL;
	return 0;
}

/* Whether any is a slice. */
static bool members_make(struct member *members, const struct cumoor_tensor **tensors, size_t count)
{
	bool any = false;
	struct box box;

	for (size_t i = 0; i < count; i++) {
		members[i] = (struct member){ .tensor = tensors[i], .position = i };
		members[i].is_slice = slice_parse(tensors[i], &box, &members[i].length);
		if (!members[i].is_slice)
			members[i].length = strlen(tensors[i]->name);
		any |= members[i].is_slice;
	}
	return any;
}

/* This leaves NULL in the place of each tensor that is dropped. */
static int groups_replace(const struct cumoor_tensor **tensors, struct member *members,
			  size_t count, bool strict, struct sliced_array **arrays)
{
	qsort(members, count, sizeof(*members), by_array);
	for (size_t first = 0, end; first < count; first = end) {
		int err = 0;

		end = first + 1;
		while (end < count && !compare_arrays(&members[first], &members[end]))
			end++;
		if (members[end - 1].is_slice)
			err = group_replace(tensors, &members[first], end - first, arrays);
		if (err && (strict || err != -EINVAL))
			return err;
	}
	return 0;
}

int arrays_assemble(const struct cumoor_tensor **tensors, size_t *count, bool strict,
		    struct sliced_array **arrays)
{
	struct member *members = calloc(*count + 1, sizeof(*members));
	size_t kept = 0;
	int err = 0;

	if (!members)
		return fail_no_memory();
	if (members_make(members, tensors, *count))
		err = groups_replace(tensors, members, *count, strict, arrays);
	free(members);
	for (size_t i = 0; i < *count; i++)
		if (tensors[i])
			tensors[kept++] = tensors[i];
	*count = kept;
	return err;
}

void arrays_free(struct sliced_array *arrays)
{
	while (arrays) {
		struct sliced_array *array = arrays;

		arrays = array->next;
		free((void *)array->tensor.name);
		free(array->slices);
		free(array->numbers);
		free(array);
	}
}

int arrays_check(const struct cumoor_tensor *first, size_t count, size_t stride)
{
	const struct cumoor_tensor **tensors =
		calloc(count + 1, sizeof(const struct cumoor_tensor *));
	struct sliced_array *arrays = NULL;
	int err;

	if (!tensors)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++)
		tensors[i] = (const struct cumoor_tensor *)((const char *)first + i * stride);
	err = arrays_assemble(tensors, &count, true, &arrays);
	arrays_free(arrays);
	free(tensors);
	return err;
}
