// SPDX-License-Identifier: MIT
#include "stage/workers/batch.h"

#include <string.h>

#include "stage/pieces.h"
#include "stage/workers/mapped.h"

/* Reading across a gap this small is cheaper than another read. A write must never cross one. */
#define MAX_GAP (8 * KIB)

/* From this size on, host memory is better read or written where it is than merged in a slot. */
#define IN_PLACE_BYTES (128 * KIB)

/* A smaller download may still be in the processor's cache when the program reads it. */
#define UNCACHED_DOWNLOAD (32 * MIB)

static void cursor_advance(struct transfer *transfer, size_t bytes)
{
	struct cursor *cursor = &transfer->cursor;
	const struct segment *segment = &transfer->segments[cursor->segment];

	cursor->at += bytes;
	if (cursor->at < segment->size)
		return;
	cursor->at = 0;
	if (++cursor->row == segment->rows)
		*cursor = (struct cursor){ .segment = cursor->segment + 1 };
}

static void take_memory(struct batch *batch, size_t room)
{
	struct transfer *transfer = batch->transfer;
	const struct segment *segment = &transfer->segments[transfer->cursor.segment];
	char *device = segment->ptr + transfer->cursor.at;

	batch->bytes = min_u64(room, segment->size - transfer->cursor.at);
	batch->host = (char *)(uintptr_t)segment->offset + transfer->cursor.at;
	if (transfer->direction == HOST_TO_DEVICE)
		batch->pieces[0] = (struct cumoor_piece){ device, batch->memory, batch->bytes };
	else
		batch->pieces[0] = (struct cumoor_piece){ batch->memory, device, batch->bytes };
	batch->piece_count = 1;
	cursor_advance(transfer, batch->bytes);
}

/*
 * Where in the slot the byte at @offset would go: after the last range if that can stretch to it,
 * else in a new one. Memory is aligned like the file, so O_DIRECT works on it.
 */
static size_t place(const struct batch *batch, uint64_t offset, bool *stretches)
{
	const struct io_range *last = &batch->ios[batch->io_count ? batch->io_count - 1 : 0];
	size_t gap = batch->transfer->direction == TO_FILE ? 0 : MAX_GAP;
	size_t used =
		batch->io_count ? last->buffer - batch->memory + (last->end - last->start) : 0;

	*stretches = batch->io_count && offset >= last->end && offset - last->end <= gap;
	if (*stretches)
		return used + (offset - last->end);
	return round_up(used, DIRECT_ALIGN) + offset % DIRECT_ALIGN;
}

/* How much at the cursor needs no slot; if none, @lead is what comes before that. */
static size_t in_place_bytes(const struct transfer *transfer, size_t *lead)
{
	const struct segment *segment = &transfer->segments[transfer->cursor.segment];
	uint64_t offset = segment->offset + transfer->cursor.at;
	uint64_t first = round_up(offset, DIRECT_ALIGN);
	size_t whole = excess(round_down(segment->offset + segment->size, DIRECT_ALIGN), first);

	*lead = SIZE_MAX;
	if (!segment->host || segment->rows > 1 || segment->tally_only || segment->may_change ||
	    ((uintptr_t)segment->ptr - segment->offset) % DIRECT_ALIGN || whole < IN_PLACE_BYTES)
		return 0;
	*lead = first - offset;
	return *lead ? 0 : whole;
}

static void add_run(struct batch *batch, const struct segment *segment, char *bytes,
		    uint64_t offset, size_t size)
{
	struct tally_run *last = &batch->runs[batch->run_count ? batch->run_count - 1 : 0];
	struct tally_run run = { segment->tally, bytes, offset, size, !segment->tally_only, 0 };

	if (batch->run_count && last->tally == run.tally && last->wanted == run.wanted &&
	    last->offset + last->size == offset && last->bytes + last->size == bytes)
		last->size += size;
	else if (run.tally)
		batch->runs[batch->run_count++] = run;
}

static bool take_in_place(struct batch *batch, size_t room)
{
	struct transfer *transfer = batch->transfer;
	const struct segment *segment = &transfer->segments[transfer->cursor.segment];
	uint64_t offset = segment->offset + transfer->cursor.at;
	size_t lead;

	batch->bytes = min_u64(in_place_bytes(transfer, &lead), room);
	if (!batch->bytes)
		return false;
	batch->ios[batch->io_count++] =
		(struct io_range){ .buffer = segment->ptr + transfer->cursor.at,
				   .start = offset,
				   .end = offset + batch->bytes };
	add_run(batch, segment, batch->ios->buffer, offset, batch->bytes);
	cursor_advance(transfer, batch->bytes);
	return true;
}

static void add_piece(struct batch *batch, const struct segment *segment, char *ours, size_t size)
{
	const struct cursor *cursor = &batch->transfer->cursor;
	char *theirs = segment->ptr + cursor->row * segment->pitch + cursor->at;

	batch->continues[batch->piece_count] =
		cursor->at || (cursor->row && segment->pitch == segment->size);
	batch->in_run[batch->piece_count] = segment->tally;
	if (batch->transfer->direction == TO_FILE)
		batch->pieces[batch->piece_count++] = (struct cumoor_piece){ ours, theirs, size };
	else
		batch->pieces[batch->piece_count++] = (struct cumoor_piece){ theirs, ours, size };
}

static bool take_piece(struct batch *batch, size_t room)
{
	struct transfer *transfer = batch->transfer;
	const struct cursor *cursor = &transfer->cursor;
	const struct segment *segment = &transfer->segments[cursor->segment];
	uint64_t offset = segment->offset + cursor->row * segment->stride + cursor->at;
	char *ours;
	bool stretches;
	size_t at = place(batch, offset, &stretches), size, lead;

	if (segment->file != batch->file || segment->host != batch->on_host || at >= room ||
	    (!stretches && batch->io_count == RING_BATCH) || in_place_bytes(transfer, &lead))
		return false;
	size = min_u64(min_u64(segment->size - cursor->at, room - at), lead);
	ours = batch->memory + at;
	if (!stretches)
		batch->ios[batch->io_count++] =
			(struct io_range){ .buffer = ours, .start = offset };
	batch->ios[batch->io_count - 1].end = offset + size;
	add_run(batch, segment, ours, offset, size);
	if (segment->tally_only)
		batch->unwanted += size;
	else
		add_piece(batch, segment, ours, size);
	batch->bytes += size;
	cursor_advance(transfer, size);
	return true;
}

/* Less room, if that makes a run of bytes from the cursor end at a multiple of MAPPED_UNIT. */
static size_t room_to_boundary(const struct transfer *transfer, size_t room)
{
	const struct cursor *cursor = &transfer->cursor;
	const struct segment *segment = &transfer->segments[cursor->segment];
	uint64_t offset = segment->offset + cursor->row * segment->stride + cursor->at;

	if (transfer->direction != FROM_FILE || room < MAPPED_UNIT)
		return room;
	return room - (round_down(offset, DIRECT_ALIGN) + room) % MAPPED_UNIT;
}

void batch_take(struct batch *batch, struct transfer *transfer, size_t room)
{
	batch->transfer = transfer;
	batch->piece_count = batch->io_count = batch->run_count = 0;
	batch->bytes = batch->unwanted = 0;
	batch->on_host = batch->packed = false;
	if (transfer->request.result)
		return;
	if (transfer->direction == HOST_TO_DEVICE || transfer->direction == DEVICE_TO_HOST) {
		take_memory(batch, room);
		return;
	}
	batch->file = transfer->segments[transfer->cursor.segment].file;
	batch->on_host = transfer->segments[transfer->cursor.segment].host;
	room = room_to_boundary(transfer, room);
	if (take_in_place(batch, room))
		return;
	while (take_piece(batch, room))
		if (transfer->cursor.segment == transfer->allowed ||
		    batch->piece_count == BATCH_PIECES || batch->run_count == BATCH_PIECES)
			break;
}

int batch_tally(const struct batch *batch)
{
	int err = 0;

	for (size_t i = 0; i < batch->run_count && !err; i++)
		err = tally_run_add(&batch->runs[i]);
	return err;
}

void batch_copy(const struct batch *batch)
{
	for (size_t i = 0; i < batch->piece_count; i++)
		memcpy(batch->pieces[i].dst, batch->pieces[i].src, batch->pieces[i].size);
}

void batch_copy_pageable(const struct batch *batch)
{
	if (batch->transfer->direction == HOST_TO_DEVICE)
		line_copy(batch->memory, batch->host, batch->bytes, batch->stores);
	else if (batch->transfer->total >= UNCACHED_DOWNLOAD)
		line_copy(batch->host, batch->memory, batch->bytes, STORES_NONTEMPORAL);
	else
		memcpy(batch->host, batch->memory, batch->bytes);
	line_copy_fence();
}

/*
 * The small rows of a slice are closed up. Two segments stay apart even if they are neighbours on
 * the device, since the driver refuses a copy that crosses from one allocation into the next.
 */
bool batch_joins(const struct batch *batch, size_t index)
{
	return index && batch->continues[index] && batch->pieces[index].size < SMALL_PIECE;
}

static void join_neighbours(struct batch *batch)
{
	struct cumoor_piece *last = batch->pieces;

	for (size_t i = 1; i < batch->piece_count; i++) {
		struct cumoor_piece piece = batch->pieces[i];
		char *after = (char *)last->src + last->size;

		if (!batch_joins(batch, i)) {
			*++last = piece;
			continue;
		}
		if (piece.src != after && !batch->packed)
			memmove(after, piece.src, piece.size);
		last->size += piece.size;
	}
	batch->piece_count = last - batch->pieces + 1;
}

int batch_send(struct batch *batch, cumoor_stream s)
{
	if (batch->transfer->direction == FROM_FILE && batch->piece_count)
		join_neighbours(batch);
	return pieces_send(batch->transfer->dev, batch->pieces, batch->piece_count, s);
}
