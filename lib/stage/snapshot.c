// SPDX-License-Identifier: MIT
#include "stage/snapshot.h"

#include <string.h>
#include <sys/mman.h>

#include "pool/use.h"
#include "stage/io_file.h"
#include "stage/pieces.h"
#include "sys/containers/array.h"
#include "sys/topology.h"

#define LARGEST_CHUNK (256 * MIB)
#define SMALLEST_CHUNK (256 * KIB)

/* Fewer small segments are queued in a millisecond, with no kernel to load. */
#define WORTH_A_TABLE 256

struct chunk {
	void *memory;
	size_t size;
};

static _Atomic uint64_t unpinned_bytes;

static void *unpinned_get(size_t size)
{
	void *memory = MAP_FAILED;

	if (atomic_fetch_add(&unpinned_bytes, size) + size <= topology_pinned_limit())
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			      0);
	if (memory == MAP_FAILED) {
		unpinned_bytes -= size;
		return NULL;
	}
	madvise(memory, size, MADV_HUGEPAGE);
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

static void *pinned_get(const struct snapshot *snapshot, size_t size)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	void *memory;

	if (cumoor_stats_get(NULL, &stats) || size > excess(stats.limit_bytes, stats.used_bytes))
		return NULL;
	return pinned_try_alloc(snapshot->dev, snapshot->tag, size, &memory) ? NULL : memory;
}

static void *chunk_add(struct snapshot *snapshot, size_t size)
{
	void *memory;

	if (array_grow(&snapshot->chunks, &snapshot->room, snapshot->count))
		return NULL;
	memory = snapshot->dev ? pinned_get(snapshot, size) : unpinned_get(size);
	if (memory)
		snapshot->chunks[snapshot->count++] = (struct chunk){ memory, size };
	return memory;
}

static bool is_for_table(const struct segment *segment)
{
	return !segment->host && segment->size < SMALL_PIECE;
}

static void table_reserve(struct snapshot *snapshot)
{
	size_t small = 0;

	for (size_t i = 0; i < snapshot->image_count; i++) {
		const struct file_image *image = &snapshot->images[i];

		for (size_t j = 0; j < image->count && !image->excluded; j++)
			small += is_for_table(&image->segments[j]) ? image->segments[j].rows : 0;
	}
	if (small >= WORTH_A_TABLE)
		snapshot->table = chunk_add(snapshot, small * sizeof(*snapshot->table));
	snapshot->table_room = snapshot->table ? small : 0;
}

/* @step is the most to ask for at once. It shrinks as memory runs out. */
static bool image_reserve(struct snapshot *snapshot, struct file_image *image, size_t *step)
{
	for (uint64_t at = image->count ? image->segments->offset : image->size;
	     at < image->size;) {
		size_t size = min_u64(image->size - at + DIRECT_ALIGN, *step), lead;
		char *memory = array_grow(&image->copied, &image->copied_room, image->copied_count)
				       ? NULL
				       : chunk_add(snapshot, size);
		uint64_t end;

		if (!memory && size < 2 * SMALLEST_CHUNK)
			return false;
		if (!memory) {
			*step = (size_t)1 << log2_floor(size - 1);
			continue;
		}
		lead = (at - (uintptr_t)memory) % DIRECT_ALIGN;
		end = at + size - lead;
		end = end >= image->size ? image->size : round_down(end, DIRECT_ALIGN);
		image->copied[image->copied_count++] = (struct segment){ .ptr = memory + lead,
									 .size = end - at,
									 .offset = at,
									 .rows = 1,
									 .host = true };
		at = end;
	}
	return true;
}

bool snapshot_reserve(struct snapshot *snapshot)
{
	size_t step = LARGEST_CHUNK;
	bool all = true;

	table_reserve(snapshot);
	for (size_t i = 0; i < snapshot->image_count; i++) {
		if (snapshot->images[i].excluded)
			all = false;
		else if (!image_reserve(snapshot, &snapshot->images[i], &step))
			return false;
	}
	return all;
}

static void image_advance(struct file_image *image, size_t bytes)
{
	struct segment *segment = image->segments;

	image->row_taken += bytes;
	if (image->row_taken < segment->size)
		return;
	image->row_taken = 0;
	segment->ptr += segment->pitch;
	segment->offset += segment->size;
	if (--segment->rows)
		return;
	image->segments++;
	image->count--;
}

/* Take as much of the first row as @copied has room for. */
static int take_piece(struct snapshot *snapshot, const struct segment *copied,
		      struct file_image *image, cumoor_stream s)
{
	const struct segment *segment = image->segments;
	size_t at = segment->offset + image->row_taken - copied->offset;
	size_t size = min_u64(segment->size - image->row_taken, copied->size - at);
	struct cumoor_piece piece = { copied->ptr + at, segment->ptr + image->row_taken, size };
	int err = 0;

	snapshot->uses_stream |= !segment->host;
	if (segment->host)
		memcpy(piece.dst, piece.src, size);
	else if (is_for_table(segment) && snapshot->table_count < snapshot->table_room)
		snapshot->table[snapshot->table_count++] = piece;
	else
		err = pieces_send(snapshot->dev, &piece, 1, s);
	image_advance(image, size);
	return err;
}

static int image_take(struct snapshot *snapshot, struct file_image *image, cumoor_stream s)
{
	int err = 0;

	for (size_t i = 0; i < image->copied_count; i++) {
		const struct segment *copied = &image->copied[i];

		while (!err && image->count &&
		       image->segments->offset + image->row_taken < copied->offset + copied->size)
			err = take_piece(snapshot, copied, image, s);
	}
	return err;
}

int snapshot_take(struct snapshot *snapshot, cumoor_stream s)
{
	int err = 0;

	for (size_t i = 0; i < snapshot->image_count && !err; i++)
		err = image_take(snapshot, &snapshot->images[i], s);
	if (!snapshot->uses_stream)
		return err;
	if (!err)
		err = pieces_send(snapshot->dev, snapshot->table, snapshot->table_count, s);
	if (!err)
		err = fence_record(snapshot->dev, s, &snapshot->taken);
	/* After a failure nothing may be left running that no fence covers. */
	if (err)
		device_undo(snapshot->dev, stream_sync, s);
	return err;
}

void snapshot_drop(struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->count; i++) {
		const struct chunk *chunk = &snapshot->chunks[i];

		if (!snapshot->dev) {
			munmap(chunk->memory, chunk->size);
			unpinned_bytes -= chunk->size;
			continue;
		}
		if (!fence_passed(snapshot->taken) && use_until(chunk->memory, snapshot->taken))
			fence_wait(snapshot->taken);
		cumoor_pinned_free(chunk->memory);
	}
	for (size_t i = 0; i < snapshot->image_count; i++)
		snapshot->images[i].copied_count = 0;
	free(snapshot->chunks);
	*snapshot = (struct snapshot){ .dev = snapshot->dev,
				       .tag = snapshot->tag,
				       .images = snapshot->images,
				       .image_count = snapshot->image_count };
}
