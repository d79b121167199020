// SPDX-License-Identifier: MIT
/* Arrays that are saved as slices, and read back as others. */

#include <complex.h>

#include "checkpoint/checkpoint.h"
#include "rig/buffers.h"
#include "rig/heap.h"

#define DIMS 4
#define MOST_BOXES 8
#define FILLER 0xee

#define LIST(...) ((const uint64_t[]){ __VA_ARGS__ })
#define RANK(r, n) OPTIONS(.rank = (r), .ranks = (n), .stamp = "s")

struct array {
	size_t dims, element;
	const char *dtype;
	uint64_t shape[DIMS];
	unsigned char *bytes;
};

/* A box, with memory that has gaps between its rows. The gaps must keep their FILLER. */
struct box {
	uint64_t start[DIMS], count[DIMS], strides[DIMS];
	size_t size, lead;
	unsigned char *expected;
	enum {
		ON_DEVICE,
		ON_HOST,
		IN_BUFFER
	} place;
	void *memory;
	struct cumoor_slice slice;
};

static uint64_t state;
static bool forked; /* after the first use, so all boxes are on the host */

static uint64_t below(uint64_t bound)
{
	return random_next(&state) % bound;
}

static struct array array_new(void)
{
	static const char *const dtypes[] = { "U8", "F16", "F32", "F64", "C128" };
	static const uint64_t longest[] = { 3000000, 1500, 90, 24 };
	size_t type = below(ARRAY_SIZE(dtypes)), size = 1U << type;
	struct array array = { .dims = 1 + below(DIMS), .element = size, .dtype = dtypes[type] };

	for (size_t i = 0; i < array.dims; i++) {
		array.shape[i] = 1 + below(longest[array.dims - 1] / (i ? 1 : array.element) + 1);
		size *= array.shape[i];
	}
	array.bytes = random_bytes(size, state);
	return array;
}

/* The elements along @dim and those after it. @from and @to count elements. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each dimension */
static void fill_from(const struct box *box, const struct array *array, size_t dim, uint64_t from,
		      uint64_t to)
{
	size_t size = array->element;

	if (dim == array->dims) {
		memcpy(box->expected + box->lead + to * size, array->bytes + from * size, size);
		return;
	}
	from = from * array->shape[dim] + box->start[dim];
	if (dim + 1 == array->dims && box->strides[dim] == 1) {
		memcpy(box->expected + box->lead + to * size, array->bytes + from * size,
		       box->count[dim] * size);
		return;
	}
	for (uint64_t i = 0; i < box->count[dim]; i++)
		fill_from(box, array, dim + 1, from + i, to + i * box->strides[dim]);
}

/* Give it memory, which has its elements if @filled. */
static void box_place(struct box *box, const struct array *array, bool filled)
{
	uint64_t stride = 1, elements = 1;
	void *ptr;

	for (size_t i = 0; i < array->dims; i++)
		elements *= box->count[i];
	stride += elements < 20000 && !below(4);
	for (size_t i = array->dims; i--; stride *= box->count[i] + below(2) * 2)
		box->strides[i] = stride;
	box->lead = below(3) * array->element;
	box->size = box->lead + (stride + 1) * array->element;
	box->expected = memset(malloc(box->size), FILLER, box->size);
	if (filled)
		fill_from(box, array, 0, 0, 0);
	box->place = forked ? ON_HOST : below(3);
	box->slice = (struct cumoor_slice){
		"u",	    array->dtype, array->shape, array->dims, box->start,
		box->count, box->strides, NULL,		NULL,	     0
	};
	if (box->place == IN_BUFFER) {
		box->slice.buffer = new_buffer(box->size);
		box->slice.offset = box->lead;
		ptr = acquire(dev, box->slice.buffer, CUMOOR_OVERWRITE, NULL);
	} else {
		ptr = box->memory =
			box->place == ON_HOST ? malloc(box->size) : alloc(box->size, NULL);
		box->slice.ptr = (char *)ptr + box->lead;
	}
	if (forked)
		memcpy(ptr, box->expected, box->size);
	else
		OK(cumoor_copy(dev, ptr, box->expected, box->size, NULL));
	if (box->place == IN_BUFFER)
		let_go(dev, box->slice.buffer, CUMOOR_OVERWRITE, NULL);
	if (!filled)
		fill_from(box, array, 0, 0, 0);
}

static void box_check_and_free(const struct box *box)
{
	if (box->place == IN_BUFFER) {
		assert_holds(acquire(dev, box->slice.buffer, CUMOOR_READ, NULL), box->expected,
			     box->size, NULL);
		let_go(dev, box->slice.buffer, CUMOOR_READ, NULL);
		cumoor_buffer_unref(box->slice.buffer);
	} else if (box->place == ON_DEVICE) {
		assert_holds(box->memory, box->expected, box->size, NULL);
		release(box->memory, NULL);
	} else {
		ck_assert(!memcmp(box->memory, box->expected, box->size));
		free(box->memory);
	}
	free(box->expected);
}

/* Some of the boxes are empty. */
static size_t divide(const struct array *array, struct box *boxes)
{
	size_t count = 1 + below(MOST_BOXES);

	*boxes = (struct box){ 0 };
	memcpy(boxes->count, array->shape, sizeof(array->shape));
	for (size_t i = 1; i < count; i++) {
		struct box *old = &boxes[below(i)];
		size_t dim = below(array->dims);
		uint64_t cut = below(8) ? below(old->count[dim] + 1) : 0;

		boxes[i] = *old;
		boxes[i].start[dim] += cut;
		boxes[i].count[dim] -= cut;
		old->count[dim] = cut;
	}
	return count;
}

static void save_divided(const struct array *array)
{
	struct box boxes[MOST_BOXES];
	size_t count = divide(array, boxes), ranks = 1 + below(4);

	for (size_t i = 0; i < count; i++)
		box_place(&boxes[i], array, true);
	for (unsigned int rank = 0; rank < ranks; rank++) {
		struct cumoor_save_options *options = RANK(rank, ranks);
		struct cumoor_slice slices[MOST_BOXES];
		struct cumoor_request *request;
		size_t own = 0;

		options->shard_bytes = below(2) * MIB;
		for (size_t i = rank; i < count; i += ranks)
			slices[own++] = boxes[i].slice;
		if (below(2)) {
			OK(cumoor_save_slices(dev, "f", slices, own, options, NULL));
			continue;
		}
		OK(cumoor_save_slices_async(dev, "f", slices, own, options, NULL, &request));
		OK(cumoor_request_wait(request, NULL));
	}
	OK(cumoor_save_commit("f", "s", ranks));
	for (size_t i = 0; i < count; i++)
		box_check_and_free(&boxes[i]);
}

static void load_boxes(const struct array *array, const struct cumoor_model *model)
{
	struct cumoor_slice slices[MOST_BOXES];
	struct box boxes[MOST_BOXES];
	size_t count = divide(array, boxes);

	for (size_t i = 0; i < count; i++) {
		box_place(&boxes[i], array, false);
		slices[i] = boxes[i].slice;
	}
	OK(cumoor_load_slices(forked ? NULL : dev, model, slices, count, NULL, NULL, NULL));
	for (size_t i = 0; i < count; i++)
		box_check_and_free(&boxes[i]);
}

static void load_divided(const struct array *array)
{
	struct cumoor_model *model;
	struct cumoor_part whole = { 0 };

	OK(cumoor_model_open("f", &model));
	ck_assert_uint_eq(cumoor_model_count(model), 1);
	load_boxes(array, model);
	OK(cumoor_model_find(model, "u", &whole.tensor));
	ck_assert(!whole.tensor->unchecked && !strcmp(whole.tensor->dtype, array->dtype));
	OK(cumoor_load(dev, &whole, 1, NULL, NULL, NULL));
	assert_holds(whole.ptr, array->bytes, whole.bytes, NULL);
	release(whole.ptr, NULL);
	cumoor_model_close(model);
}

/* In turn 1 a snapshot has room for only a part, and in turn 2 no file is mapped. */
TEST_LOOP(any_boxes_come_back_however_the_array_was_divided, 3)
{
	state = configure_seed(_i + 1);
	configure("CUMOOR_IO_MAP", _i == 2 ? "off" : "on");
	configure("CUMOOR_PINNED_LIMIT", _i == 1 ? "6M" : NULL);
	enter_scratch_in_memory();
	capture_log();
	start();
	for (int turn = 0; turn < affordable(30); turn++) {
		struct array array = array_new();

		save_divided(&array);
		load_divided(&array);
	}
}

static struct array latest;

static void load_in_child(void)
{
	struct cumoor_model *model;

	forked = true;
	OK(cumoor_model_open("f", &model));
	load_boxes(&latest, model);
	OK(cumoor_tensor_verify(cumoor_model_tensor(model, 0)));
	cumoor_model_close(model);
}

TEST(a_forked_child_loads_any_boxes_into_host_memory)
{
	state = configure_seed(4);
	enter_scratch_in_memory();
	start();
	for (int turn = 0; turn < affordable(15); turn++) {
		latest = array_new();
		save_divided(&latest);
		ck_assert_int_eq(run_in_child(load_in_child), 0);
	}
}

/* The snapshot ends within a row, and the rest is written before the call returns. */
TEST(a_strided_slice_may_exceed_the_pinned_limit)
{
	const uint64_t shape[] = { 2000, 5003 }, pitch = 5011;
	unsigned char *bytes = random_bytes(shape[0] * pitch, 1), *found = malloc(shape[0] * pitch);
	struct cumoor_slice slice = { "u", "U8", shape, 2, .strides = LIST(pitch, 1) };
	struct cumoor_request *request;
	struct cumoor_model *model;

	configure("CUMOOR_PINNED_LIMIT", "10M");
	configure("CUMOOR_IO_THREADS", "1");
	configure("CUMOOR_IO_SLOT", "256K");
	enter_scratch();
	start();
	slice.ptr = alloc(shape[0] * pitch, NULL);
	OK(cumoor_copy(dev, slice.ptr, bytes, shape[0] * pitch, NULL));
	OK(cumoor_save_slices_async(dev, "m", &slice, 1, NULL, NULL, &request));
	OK(cumoor_request_wait(request, NULL));
	OK(cumoor_model_open("m", &model));
	slice.ptr = found;
	OK(cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL));
	for (size_t row = 0; row < shape[0]; row++)
		ck_assert(!memcmp(found + row * pitch, bytes + row * pitch, shape[1]));
	cumoor_model_close(model);
	free(found);
}

static const uint64_t shape[] = { 6, 4 };
static char cells[24] = "abcdefghijklmnopqrstuvwx";

#define SLICE(top, left, rows, columns)                                                    \
	((struct cumoor_slice){ "u", "U8", shape, 2, LIST(top, left), LIST(rows, columns), \
				LIST(4, 1), cells + (top)*4 + (left), NULL, 0 })

static int commit_pair(struct cumoor_slice first, struct cumoor_slice second)
{
	OK(cumoor_save_slices(NULL, "f", &first, 1, RANK(0, 2), NULL));
	OK(cumoor_save_slices(NULL, "f", &second, 1, RANK(1, 2), NULL));
	return cumoor_save_commit("f", "s", 2);
}

TEST(slices_that_do_not_make_one_array_are_refused)
{
	struct cumoor_slice other = SLICE(3, 0, 3, 4);

	enter_scratch_in_memory();
	OK(save_version("f", 1, SHARDED));
	FAILS(-EINVAL,
	      "\"u[0:4,0:4] of [6,4]\" in rank 0 and \"u[3:6,0:4] of [6,4]\" in rank 1 overlap at element [3,0]",
	      commit_pair(SLICE(0, 0, 4, 4), other));
	FAILS(-EINVAL, "array \"u\": its slices leave a gap: none has element [0,3]",
	      commit_pair(SLICE(0, 0, 3, 3), other));
	/* These have as many elements as the array. */
	FAILS(-EINVAL, "none has element [0,0]", commit_pair(SLICE(1, 0, 3, 4), other));
	FAILS(-EINVAL, "overlap at element [3,0]", commit_pair(SLICE(0, 0, 6, 4), other));
	FAILS(-EINVAL, "ranks 0 and 1 both saved", commit_pair(other, other));
	FAILS(-EINVAL, "leave a gap", commit_pair(SLICE(0, 0, 0, 4), SLICE(2, 1, 1, 0)));
	other.dtype = "I8";
	FAILS(-EINVAL, "it is U8 [6,4] in rank 0, but I8 [6,4] in rank 1",
	      commit_pair(SLICE(0, 0, 3, 4), other));
	other.dtype = "U8";
	other.shape = LIST(7, 4);
	FAILS(-EINVAL, "but U8 [7,4] in rank 1", commit_pair(SLICE(0, 0, 3, 4), other));
	FAILS(-EINVAL, "leave a gap",
	      cumoor_save_slices(NULL, "f/model.safetensors", &other, 1, NULL, NULL));
	ck_assert_uint_eq(version_at("f"), 1);
}

TEST(an_array_with_no_elements_is_kept_and_empty_slices_make_no_shards)
{
	const struct cumoor_slice none = {
		"none", "F32", LIST(0, 4), 2, LIST(0, 0), .count = NULL
	};
	const struct cumoor_tensor *tensor;
	struct cumoor_model *model;

	enter_scratch_in_memory();
	OK(commit_pair(none, none));
	ck_assert(count_files("f/model-00001-of-00001.*") == 1 && count_files("f/*") == 2);
	OK(cumoor_model_open("f", &model));
	OK(cumoor_model_find(model, "none", &tensor));
	ck_assert(tensor->dims == 2 && !tensor->shape[0] && tensor->shape[1] == 4);
	OK(cumoor_load_slices(NULL, model, &none, 1, NULL, NULL, NULL));
	cumoor_model_close(model);
}

TEST(a_sliced_array_is_a_tensor_like_any_other)
{
	struct cumoor_part part = { 0 };
	struct cumoor_buffer *buffer;
	struct cumoor_model *model;

	enter_scratch_in_memory();
	OK(commit_pair(SLICE(0, 0, 6, 1), SLICE(0, 1, 6, 3)));
	start();
	OK(cumoor_model_open("f", &model));
	OK(cumoor_model_find(model, "u", &part.tensor));
	ck_assert(part.tensor->slices == 2 && part.tensor->fd == -1 && part.tensor->bytes == 24);
	OK(cumoor_tensor_check_stale(part.tensor));
	OK(cumoor_part_shard(&part, 1, 0, 2));
	OK(cumoor_load(dev, &part, 1, NULL, NULL, NULL));
	assert_holds(part.ptr, "abefijmnqruv", 12, NULL);
	OK(cumoor_buffer_from_tensor(part.tensor, &buffer));
	assert_holds(acquire(dev, buffer, CUMOOR_READ, NULL), cells, 24, NULL);
	let_go(dev, buffer, CUMOOR_READ, NULL);
	cumoor_buffer_unref(buffer);

	/* One shard has only a slice. */
	OK(link(part.tensor->file, "shard"));
	cumoor_model_close(model);
	OK(cumoor_model_open("shard", &model));
	ck_assert_str_eq(cumoor_model_tensor(model, 0)->name, "u[0:6,0:1] of [6,4]");
	cumoor_model_close(model);
}

TEST(complex_doubles_keep_their_type)
{
	double complex saved[] = { 1 + 2 * I, -3 * I }, found[2];
	const struct cumoor_entry entries[] = { { "z", "C128", LIST(2), 1, saved },
						{ "one", "C128", NULL, 0, saved } };
	struct cumoor_slice slice = { "z", "C128", LIST(2), 1, .ptr = found };
	struct cumoor_model *model;
	const char *key, *value;

	enter_scratch_in_memory();
	OK(cumoor_save(NULL, "m", entries, 2, NULL, NULL));
	OK(cumoor_model_open("m", &model));
	OK(cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL));
	ck_assert(found[0] == saved[0] && found[1] == saved[1]);
	ck_assert(!cumoor_model_tensor(model, 1)->dims &&
		  cumoor_model_tensor(model, 1)->bits == 128);
	FAILS(-ENOENT, "no metadata", cumoor_model_metadata(model, 0, &key, &value));
	cumoor_model_close(model);
}

/* A slice that is wrong is refused both ways. */
static void assert_refused(const struct cumoor_model *model, struct cumoor_slice slice,
			   const char *words)
{
	FAILS(-EINVAL, words, cumoor_save_slices(dev, "g", &slice, 1, RANK(0, 2), NULL));
	FAILS(-EINVAL, words, cumoor_load_slices(dev, model, &slice, 1, NULL, NULL, NULL));
}

TEST(mistakes_are_named)
{
	const struct cumoor_slice good = SLICE(0, 0, 6, 4);
	struct cumoor_slice bad = good, narrow = { "n", "F4", shape, 2, .ptr = cells };
	struct cumoor_model *model;

	enter_scratch_in_memory();
	start();
	OK(commit_pair(good, narrow));
	OK(cumoor_model_open("f", &model));
	assert_refused(model, SLICE(4, 0, 3, 4), "has 6 along dimension 0, so no 3 from 4 on");
	narrow.count = LIST(6, 2);
	narrow.strides = LIST(3, 1);
	assert_refused(model, narrow, "would split a byte");
	bad.strides = LIST((uint64_t)-4, 1);
	assert_refused(model, bad, "none may be negative");
	bad.strides = LIST(KIB, 1);
	bad.ptr = alloc(KIB, NULL);
	assert_refused(model, bad, "run past their block");
	bad.strides = NULL;
	FAILS(-EINVAL, "the device is NULL",
	      cumoor_load_slices(NULL, model, &bad, 1, NULL, NULL, NULL));
	bad.offset = 1;
	assert_refused(model, bad, "an offset but no buffer");
	bad.buffer = new_buffer(24);
	assert_refused(model, bad, "both an address and a buffer");
	bad.ptr = NULL;
	assert_refused(model, bad, "needs 24 bytes from byte 1 on, but its buffer has 24");
	bad.offset = 0;
	FAILS(-ENODATA, "the buffer of tensor \"u\"",
	      cumoor_save_slices(dev, "m", &bad, 1, NULL, NULL));
	cumoor_buffer_unref(bad.buffer);
	bad = good;
	bad.shape = LIST(4, 6);
	FAILS(-EINVAL, "saved as U8 [6,4], not as U8 [4,6]",
	      cumoor_load_slices(dev, model, &bad, 1, NULL, NULL, NULL));
	bad.name = "v";
	FAILS(-ENOENT, "has no tensor \"v\"",
	      cumoor_load_slices(dev, model, &bad, 1, NULL, NULL, NULL));
	cumoor_model_close(model);
}
