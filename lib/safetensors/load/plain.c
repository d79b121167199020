// SPDX-License-Identifier: MIT
#include "safetensors/load/plain.h"

#include <string.h>

#include "stage/io_file.h"
#include "sys/error.h"

/* Bytes are added to their tally while they are still in the processor's cache. */
#define STEP (256 * KIB)

/* Reading across a gap this small is cheaper than another read. */
#define MAX_GAP (8 * KIB)

struct reader {
	struct load *load;
	struct io_file *file;
	char *scratch; /* of STEP bytes */
	uint64_t done;
};

static int read_step(struct reader *reader, const struct segment *segment, char *bytes,
		     uint64_t offset, size_t size)
{
	struct tally_run run = {
		.tally = segment->tally, .bytes = bytes, .offset = offset, .size = size
	};
	struct io_range io = { .buffer = bytes, .start = offset, .end = offset + size };
	int err = load_report(reader->load, reader->done) ?: io_file_move(reader->file, &io, false);

	return err || !run.tally ? err : tally_run_add(&run);
}

static int read_row(struct reader *reader, const struct segment *segment, char *memory,
		    uint64_t row)
{
	int err = 0;

	for (size_t at = 0, size; at < segment->size && !err; at += size) {
		size = min_u64(segment->size - at, STEP);
		err = read_step(reader, segment,
				memory ? memory + row * segment->pitch + at : reader->scratch,
				segment->offset + row * segment->stride + at, size);
		reader->done += memory ? size : 0;
	}
	return err;
}

/* Rows that have a tally have no gaps between them. */
static int read_rows(struct reader *reader, const struct segment *segment, char *memory,
		     uint64_t first, uint64_t rows)
{
	int err = read_step(reader, segment, reader->scratch,
			    segment->offset + first * segment->stride,
			    (rows - 1) * segment->stride + segment->size);

	for (uint64_t i = 0; i < rows && !err; i++)
		memcpy(memory + (first + i) * segment->pitch, reader->scratch + i * segment->stride,
		       segment->size);
	reader->done += rows * segment->size;
	return err;
}

/* @memory is NULL if the segment is read only for its tally. */
static int read_segment(struct reader *reader, const struct segment *segment, char *memory)
{
	bool are_close = memory && segment->rows > 1 && segment->stride - segment->size <= MAX_GAP;
	uint64_t together = are_close ? max_u64(STEP / segment->stride, 1) : 1;
	int err = 0;

	for (uint64_t row = 0; row < segment->rows && !err; row += together)
		err = together > 1 ? read_rows(reader, segment, memory, row,
					       min_u64(segment->rows - row, together))
				   : read_row(reader, segment, memory, row);
	return err;
}

static int read_extent(struct reader *reader, const struct extent *extent)
{
	const struct load *load = reader->load;
	int err = io_file_open(extent->stored->fd, extent->stored->file, 0, &reader->file);

	if (err)
		return err;
	for (size_t i = 0; i < extent->count && !err; i++) {
		const struct segment *segment = &load->reading.segments.items[extent->first + i];

		err = read_segment(reader, segment, load_address(load, extent, segment));
	}
	io_file_close(reader->file);
	return err;
}

int load_plainly(struct load *load)
{
	struct reader reader = { .load = load, .scratch = malloc(STEP) };
	int err = reader.scratch ? 0 : fail_no_memory();

	for (size_t i = 0; i < load->reading.count && !err; i++)
		err = read_extent(&reader, &load->reading.extents[i]);
	free(reader.scratch);
	return err;
}
