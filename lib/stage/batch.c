// SPDX-License-Identifier: MIT
#include "stage/batch.h"

#include <string.h>

#include "sys/settings.h"

/* Reading across a gap this small is cheaper than another read. */
#define MAX_GAP (8 * KIB)

/* A copy costs microseconds to queue, so from this many small ones on they share one call. */
#define SMALL_PIECE (64 * KIB)
#define WORTH_SCATTERING 8

static void cursor_advance(struct cumoor_request *request, size_t bytes)
{
	struct cursor *cursor = &request->cursor;
	const struct segment *segment = &request->segments[cursor->segment];

	cursor->at += bytes;
	if (cursor->at < segment->size)
		return;
	cursor->at = 0;
	if (++cursor->row == segment->rows)
		*cursor = (struct cursor){ .segment = cursor->segment + 1 };
}

static void plan_memory(struct batch *batch, size_t room)
{
	struct cumoor_request *request = batch->request;
	const struct segment *segment = &request->segments[request->cursor.segment];
	char *device = segment->device + request->cursor.at;

	batch->bytes = min_u64(room, segment->size - request->cursor.at);
	batch->host = (char *)(uintptr_t)segment->offset + request->cursor.at;
	if (request->direction == HOST_TO_DEVICE)
		batch->pieces[0] = (struct cumoor_piece){ device, batch->memory, batch->bytes };
	else
		batch->pieces[0] = (struct cumoor_piece){ batch->memory, device, batch->bytes };
	batch->piece_count = 1;
	cursor_advance(request, batch->bytes);
}

/*
 * Where in the slot the byte at @offset would go: after the last read if that can stretch to it,
 * else in a new one. Memory is aligned like the file, so either kind of read can fill it.
 */
static size_t place(const struct batch *batch, uint64_t offset, bool *stretches)
{
	const struct file_read *last = &batch->reads[batch->read_count ? batch->read_count - 1 : 0];
	size_t used =
		batch->read_count ? last->buffer - batch->memory + (last->end - last->start) : 0;

	*stretches = batch->read_count && offset >= last->end && offset - last->end <= MAX_GAP;
	if (*stretches)
		return used + (offset - last->end);
	return round_up(used, DIRECT_ALIGN) + offset % DIRECT_ALIGN;
}

static bool plan_piece(struct batch *batch, size_t room)
{
	struct cumoor_request *request = batch->request;
	const struct cursor *cursor = &request->cursor;
	const struct segment *segment = &request->segments[cursor->segment];
	uint64_t offset = segment->offset + cursor->row * segment->stride + cursor->at;
	bool stretches;
	size_t at = place(batch, offset, &stretches), size;

	if (segment->source != batch->source || at >= room ||
	    (!stretches && batch->read_count == RING_BATCH))
		return false;
	size = min_u64(segment->size - cursor->at, room - at);
	if (!stretches)
		batch->reads[batch->read_count++] =
			(struct file_read){ .buffer = batch->memory + at, .start = offset };
	batch->reads[batch->read_count - 1].end = offset + size;
	batch->pieces[batch->piece_count++] =
		(struct cumoor_piece){ segment->device + cursor->row * segment->size + cursor->at,
				       batch->memory + at, size };
	batch->bytes += size;
	cursor_advance(request, size);
	return true;
}

void batch_plan(struct batch *batch, struct cumoor_request *request, size_t room)
{
	batch->request = request;
	batch->piece_count = batch->read_count = batch->bytes = 0;
	if (request->result)
		return;
	if (request->direction != FILE_TO_DEVICE) {
		plan_memory(batch, room);
		return;
	}
	batch->source = request->segments[request->cursor.segment].source;
	while (plan_piece(batch, room))
		if (request->cursor.segment == request->released ||
		    batch->piece_count == BATCH_PIECES)
			break;
}

/* Close up small pieces that are neighbours on the device, such as the rows of a slice. */
static void join_neighbours(struct batch *batch)
{
	struct cumoor_piece *last = batch->pieces;

	for (size_t i = 1; i < batch->piece_count; i++) {
		struct cumoor_piece piece = batch->pieces[i];
		char *after = (char *)last->src + last->size;

		if (piece.dst != (char *)last->dst + last->size || piece.size >= SMALL_PIECE) {
			*++last = piece;
			continue;
		}
		if (piece.src != after)
			memmove(after, piece.src, piece.size);
		last->size += piece.size;
	}
	batch->piece_count = last - batch->pieces + 1;
}

static int send_piece(struct cumoor_device *dev, const struct cumoor_piece *piece, cumoor_stream s)
{
	return device_call(dev, copy, piece->dst, piece->src, piece->size, s);
}

int batch_send(struct batch *batch, cumoor_stream s)
{
	struct cumoor_device *dev = batch->request->dev;
	size_t small = 0;
	int err = 0;

	join_neighbours(batch);
	for (size_t i = 0; i < batch->piece_count && !err; i++) {
		if (batch->pieces[i].size < SMALL_PIECE)
			batch->pieces[small++] = batch->pieces[i];
		else
			err = send_piece(dev, &batch->pieces[i], s);
	}
	if (!err && small >= WORTH_SCATTERING && dev->ops->scatter && settings.pinning) {
		err = device_call(dev, scatter, batch->pieces, small, s);
		if (err != -ENOTSUP)
			return err;
		err = 0;
	}
	for (size_t i = 0; i < small && !err; i++)
		err = send_piece(dev, &batch->pieces[i], s);
	return err;
}
