// SPDX-License-Identifier: MIT
/*
 * A checksum can be checked only against all of its bytes. So a box that has some of them reads the
 * others too, in segments that go nowhere.
 */
#include "safetensors/load/reading.h"

#include "safetensors/file.h"
#include "safetensors/slices/array.h"

static uint64_t segment_end(const struct segment *segment)
{
	return segment->offset + (segment->rows - 1) * segment->stride + segment->size;
}

static int add_tally_only(struct reading *reading, struct tally *tally, uint64_t start,
			  uint64_t end, bool host)
{
	reading->total += end - start;
	return start == end ? 0
			    : segment_list_add(&reading->segments,
					       (struct segment){ .size = end - start,
								 .offset = start,
								 .rows = 1,
								 .tally = tally,
								 .host = host,
								 .tally_only = true });
}

static int add_segments(struct reading *reading, const struct segment_list *wanted,
			struct tally *tally)
{
	int err = 0;

	for (size_t i = 0; i < wanted->count && !err; i++) {
		struct segment segment = wanted->items[i];

		segment.tally = tally;
		reading->wanted += segment.size * segment.rows;
		reading->total += segment.size * segment.rows;
		err = segment_list_add(&reading->segments, segment);
	}
	return err;
}

/* @wanted has no gap in the file. Its bytes are checked as they pass, with those on either side. */
static int add_dense(struct reading *reading, struct tally *tally,
		     const struct segment_list *wanted)
{
	uint64_t start = wanted->items->offset,
		 end = segment_end(&wanted->items[wanted->count - 1]);
	bool host = wanted->items->host;

	return add_tally_only(reading, tally, tally->checksums->start, start, host)
		       ?: add_segments(reading, wanted, tally)
		       ?: add_tally_only(reading, tally, end, tally->checksums[tally->count - 1].end, host);
}

/* Drop the checksums that none of the rows has a part in. */
static void keep_touched(struct tally *tally, const struct segment_list *wanted)
{
	size_t next = 0, kept = 0;

	for (size_t i = 0; i < wanted->count; i++) {
		const struct segment *segment = &wanted->items[i];

		for (uint64_t row = 0; row < segment->rows; row++) {
			uint64_t start = segment->offset + row * segment->stride;

			for (; next < tally->count &&
			       tally->checksums[next].start < start + segment->size;
			     next++)
				if (tally->checksums[next].end > start)
					tally->checksums[kept++] = tally->checksums[next];
		}
	}
	tally->count = kept;
}

/* Rows with gaps between them are read again, after the ranges that they lie in. */
static int add_sparse(struct reading *reading, struct tally *tally,
		      const struct segment_list *wanted)
{
	int err = 0;

	keep_touched(tally, wanted);
	for (size_t i = 0; i < tally->count && !err; i++)
		err = add_tally_only(reading, tally, tally->checksums[i].start,
				     tally->checksums[i].end, wanted->items->host);
	return err ? err : add_segments(reading, wanted, NULL);
}

/* It has no segments yet, and the checksums of the bytes from @start to @end. */
static int extent_add(struct reading *reading, const struct cumoor_tensor *stored, uint64_t start,
		      uint64_t end, struct extent **extent)
{
	if (array_grow(&reading->extents, &reading->room, reading->count))
		return -ENOMEM;
	*extent = &reading->extents[reading->count++];
	**extent = (struct extent){ .stored = stored,
				    .first = reading->segments.count,
				    .offset = start };
	return model_file_tally(stored, start, end, &(*extent)->tally);
}

static int add_stored(struct reading *reading, const struct cumoor_tensor *stored,
		      const struct box *box, bool host, size_t owner)
{
	struct segment_list wanted = { 0 };
	struct extent *extent;
	uint64_t end = 0;
	int err = box_segments(box, (struct segment){ .offset = stored->offset, .host = host },
			       &wanted);

	if (err)
		error_prefix("%s: tensor \"%.200s\"", stored->file, stored->name);
	if (!err) {
		end = segment_end(&wanted.items[wanted.count - 1]);
		/* A stride tells the page cache that the rest may be another machine's to read. */
		if (!wanted.items->stride && wanted.items->size < stored->bytes)
			wanted.items->stride = stored->bytes;
		err = extent_add(reading, stored, wanted.items->offset, end, &extent);
	}
	if (!err) {
		if (!extent->tally)
			err = add_segments(reading, &wanted, NULL);
		else if (end - extent->offset == box_elements(box) * box->bits / 8)
			err = add_dense(reading, extent->tally, &wanted);
		else
			err = add_sparse(reading, extent->tally, &wanted);
		extent->owner = owner;
		extent->count = reading->segments.count - extent->first;
	}
	free(wanted.items);
	return err;
}

int reading_add(struct reading *reading, const struct cumoor_tensor *tensor, const struct box *box,
		bool host, size_t owner)
{
	const struct sliced_array *array = sliced_array_of(tensor);
	int err = array ? 0 : add_stored(reading, tensor, box, host, owner);

	for (size_t i = 0; array && i < array->tensor.slices && !err; i++) {
		const struct stored_slice *slice = &array->slices[i];
		struct box clipped;

		box_clip(&clipped, box, slice->start, slice->tensor);
		if (box_elements(&clipped))
			err = add_stored(reading, slice->tensor, &clipped, host, owner);
	}
	return err;
}

static int add_stored_check(struct reading *reading, const struct cumoor_tensor *stored)
{
	uint64_t end = stored->offset + stored->bytes;
	struct extent *extent;
	int err = extent_add(reading, stored, stored->offset, end, &extent);

	if (err || !extent->tally)
		return err;
	extent->count = 1;
	return add_tally_only(reading, extent->tally, extent->tally->checksums->start,
			      extent->tally->checksums[extent->tally->count - 1].end, true);
}

int reading_add_check(struct reading *reading, const struct cumoor_tensor *tensor)
{
	const struct sliced_array *array = sliced_array_of(tensor);
	int err = array ? 0 : add_stored_check(reading, tensor);

	for (size_t i = 0; array && i < array->tensor.slices && !err; i++)
		err = add_stored_check(reading, array->slices[i].tensor);
	return err;
}

static int by_file_and_offset(const void *left, const void *right)
{
	const struct extent *a = left, *b = right;

	return compare_u64(a->stored->fd, b->stored->fd) ?: compare_u64(a->offset, b->offset);
}

void reading_sort(struct reading *reading)
{
	if (reading->count)
		qsort(reading->extents, reading->count, sizeof(*reading->extents),
		      by_file_and_offset);
}

int reading_check_versions(const struct reading *reading)
{
	int err = 0;

	for (size_t i = 0; i < reading->count && !err; i++) {
		const struct cumoor_tensor *stored = reading->extents[i].stored;

		if (!i || stored->fd != reading->extents[i - 1].stored->fd)
			err = model_file_check_version(stored->fd, stored->file);
	}
	return err;
}

int reading_verify(const struct reading *reading)
{
	int err = 0;

	for (size_t i = 0; i < reading->count && !err; i++)
		if (reading->extents[i].tally)
			err = tally_verify(reading->extents[i].tally);
	return err;
}

void reading_free(struct reading *reading)
{
	for (size_t i = 0; i < reading->count; i++)
		tally_free(reading->extents[i].tally);
	free(reading->extents);
	free(reading->segments.items);
}
