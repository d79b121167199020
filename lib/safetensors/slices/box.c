// SPDX-License-Identifier: MIT
#include "safetensors/slices/box.h"

#include "sys/containers/array.h"
#include "sys/error.h"
#include "sys/size.h"

/* One of the nested loops that visit a box. Its steps are in bits. */
struct loop {
	uint64_t count, in_file, in_memory;
};

void box_pack(struct box *box)
{
	uint64_t stride = 1;

	for (size_t i = box->dims; i--; stride *= box->count[i])
		box->strides[i] = stride;
}

void box_whole(struct box *box, const struct cumoor_tensor *array)
{
	bool flat = array->dims > BOX_DIMS;

	box->dims = flat ? 1 : array->dims;
	box->bits = array->bits;
	box->lead = 0;
	for (size_t i = 0; i < box->dims; i++) {
		box->start[i] = 0;
		box->shape[i] = flat ? array->bytes * 8 / array->bits : array->shape[i];
		box->count[i] = box->shape[i];
	}
	box_pack(box);
}

uint64_t box_elements(const struct box *box)
{
	uint64_t elements = 1;

	for (size_t i = 0; i < box->dims; i++)
		elements *= box->count[i];
	return elements;
}

static bool reach_overflows(const struct box *box, uint64_t *bits)
{
	uint64_t elements = 1, step;
	bool overflows = false;

	for (size_t i = 0; i < box->dims; i++) {
		overflows |= __builtin_mul_overflow(box->count[i] - 1, box->strides[i], &step);
		overflows |= __builtin_add_overflow(elements, step, &elements);
	}
	overflows |= __builtin_mul_overflow(elements, box->bits, bits);
	return overflows;
}

uint64_t box_reach(const struct box *box)
{
	uint64_t bits;

	reach_overflows(box, &bits);
	return box_elements(box) ? bits / 8 + (bits % 8 > 0) : 0;
}

int box_of_slice(struct box *box, const struct cumoor_tensor *array,
		 const struct cumoor_slice *slice)
{
	uint64_t bits;

	box_whole(box, array);
	if (!slice->start && !slice->count && !slice->strides)
		return 0;
	if (array->dims > BOX_DIMS)
		return fail(-EINVAL, "with over %d dimensions it must be whole and dense",
			    BOX_DIMS);
	for (size_t i = 0; i < box->dims; i++) {
		box->start[i] = slice->start ? slice->start[i] : 0;
		box->count[i] =
			slice->count ? slice->count[i] : excess(box->shape[i], box->start[i]);
		if (box->start[i] > box->shape[i] || box->count[i] > box->shape[i] - box->start[i])
			return fail(-EINVAL, "it has %s along dimension %zu, so no %s from %s on",
				    COUNT(box->shape[i]), i, COUNT(box->count[i]),
				    COUNT(box->start[i]));
	}
	box_pack(box);
	for (size_t i = 0; i < box->dims && slice->strides; i++)
		box->strides[i] = slice->strides[i];
	if (box_elements(box) && reach_overflows(box, &bits))
		return fail(-EINVAL, "its strides reach past any memory: none may be negative");
	return 0;
}

void box_clip(struct box *clipped, const struct box *box, const uint64_t *start,
	      const struct cumoor_tensor *stored)
{
	clipped->dims = box->dims;
	clipped->bits = box->bits;
	clipped->lead = box->lead;
	for (size_t i = 0; i < box->dims; i++) {
		uint64_t first = max_u64(box->start[i], start[i]);
		uint64_t end = min_u64(box->start[i] + box->count[i], start[i] + stored->shape[i]);

		clipped->shape[i] = stored->shape[i];
		clipped->start[i] = first - start[i];
		clipped->count[i] = excess(end, first);
		clipped->strides[i] = box->strides[i];
		clipped->lead += (first - box->start[i]) * box->strides[i];
	}
}

/*
 * The innermost first, with those joined that continue each other. The first loop is over the bits
 * of one run, and there are at least two. @first is where the box begins in the file, in bits.
 */
static size_t loops_make(const struct box *box, struct loop *loops, uint64_t *first)
{
	uint64_t in_file = box->bits;
	size_t count = 1;

	*first = 0;
	loops[0] = (struct loop){ box->bits, 1, 1 };
	loops[1] = (struct loop){ 1, 0, 0 };
	for (size_t i = box->dims; i--; in_file *= box->shape[i]) {
		struct loop *inner = &loops[count - 1];
		uint64_t in_memory = box->strides[i] * box->bits;

		*first += box->start[i] * in_file;
		if (box->count[i] == 1)
			continue;
		if (in_file == inner->count * inner->in_file &&
		    in_memory == inner->count * inner->in_memory)
			inner->count *= box->count[i];
		else
			loops[count++] = (struct loop){ box->count[i], in_file, in_memory };
	}
	return max_u64(count, 2);
}

int segment_list_add(struct segment_list *list, struct segment segment)
{
	if (array_grow(&list->items, &list->room, list->count))
		return -ENOMEM;
	list->items[list->count++] = segment;
	return 0;
}

int box_segments(const struct box *box, struct segment model, struct segment_list *list)
{
	struct loop loops[BOX_DIMS + 2];
	uint64_t first, lead = box->lead * box->bits, segments = 1;
	size_t count = loops_make(box, loops, &first);
	uint64_t any_bits = first | lead | loops->count;
	int err = 0;

	for (size_t i = 1; i < count; i++) {
		any_bits |= loops[i].in_file | loops[i].in_memory;
		segments *= i > 1 ? loops[i].count : 1;
	}
	if (any_bits % 8)
		return fail(-EINVAL, "this slice would split a byte of its %u-bit elements",
			    box->bits);
	model.size = loops->count / 8;
	model.rows = loops[1].count;
	model.stride = loops[1].in_file / 8;
	model.pitch = loops[1].in_memory / 8;
	for (uint64_t number = 0; number < segments && !err; number++) {
		uint64_t in_file = first, in_memory = lead, rest = number;
		struct segment segment = model;

		for (size_t i = 2; i < count; rest /= loops[i++].count) {
			in_file += rest % loops[i].count * loops[i].in_file;
			in_memory += rest % loops[i].count * loops[i].in_memory;
		}
		segment.offset += in_file / 8;
		segment.ptr = (char *)(uintptr_t)(in_memory / 8);
		err = segment_list_add(list, segment);
	}
	return err;
}
