// SPDX-License-Identifier: MIT
#include "stage/transfer.h"

#include <string.h>

#include "platform/pause.h"
#include "pool/account.h"
#include "stage/cache/page_cache.h"
#include "stage/pieces.h"
#include "stage/stager.h"

#define INLINE_SEGMENTS 16

static void transfer_free(struct transfer *transfer)
{
	while (transfer->files) {
		struct io_file *file = transfer->files;

		transfer->files = file->next;
		io_file_close(file);
	}
	block_refs_drop(&transfer->refs);
	tally_free(transfer->tally);
	fence_set_free(&transfer->copies);
	pthread_cond_destroy(&transfer->finished);
	free(transfer);
}

static int end_request(struct cumoor_request *request, bool cancel, cumoor_stream s)
{
	struct transfer *transfer = container_of(request, struct transfer, request);
	int err = 0;

	if (cancel)
		dispatcher_cancel(transfer);
	dispatcher_wait(transfer, UINT64_MAX);
	/* Where the stream cannot wait for the copies, this thread does. */
	if (transfer->copies.count &&
	    (cancel || device_refuse_capture(transfer->dev, s, "waiting") ||
	     fence_set_wait_on(&transfer->copies, transfer->dev, s)))
		err = fence_set_wait(&transfer->copies);
	if (!err && !cancel)
		err = request_result(request);
	if (!err && !cancel && transfer->tally)
		err = tally_verify(transfer->tally);
	transfer_free(transfer);
	return err;
}

int transfer_new(struct cumoor_device *dev, enum direction direction, size_t count, uint64_t total,
		 struct transfer **out)
{
	struct transfer *transfer = calloc(1, sizeof(*transfer) + count * sizeof(struct segment));

	*out = transfer;
	if (!transfer)
		return fail_no_memory();
	transfer->request.end = end_request;
	transfer->dev = dev;
	transfer->direction = direction;
	transfer->total = total;
	pthread_cond_init(&transfer->finished, NULL);
	return 0;
}

static int use_file(struct transfer *transfer, struct segment *segment, int fd, const char *name)
{
	/* However little of a model is read at a time, the rest will follow. */
	bool large = transfer->total > INLINE_BYTES || (name && transfer->direction == FROM_FILE);
	unsigned int how =
		(transfer->direction == TO_FILE ? IO_FILE_WRITE : 0) | (large ? IO_FILE_LARGE : 0);

	if (!transfer->files || transfer->files->fd != fd) {
		int err = io_file_open(fd, name, how, &segment->file);

		if (err)
			return err;
		segment->file->next = transfer->files;
		transfer->files = segment->file;
	}
	segment->file = transfer->files;
	if (segment->file->cache)
		page_cache_expect(segment->file->cache, segment);
	return io_file_check(segment->file, segment->offset +
						    (segment->rows - 1) * segment->stride +
						    segment->size);
}

int transfer_add(struct transfer *transfer, struct segment segment, int fd, const char *name)
{
	bool has_file = transfer->direction == FROM_FILE || transfer->direction == TO_FILE;
	int err = has_file ? use_file(transfer, &segment, fd, name) : 0;

	transfer->segments[transfer->count++] = segment;
	transfer->has_rows |= segment.rows > 1;
	if (segment.ptr || (segment.tally_only && transfer->allowed + 1 == transfer->count))
		transfer->allowed = transfer->count;
	return err;
}

static int copy_here(struct cumoor_device *dev, const struct segment *segment, void *dst,
		     const void *src, cumoor_stream s)
{
	if (!segment->host)
		return copy_and_sync(dev, dst, src, segment->size, s);
	memcpy(dst, src, segment->size);
	return 0;
}

static int move_here(struct cumoor_device *dev, const struct segment *segment, cumoor_stream s)
{
	struct io_range io = { .start = segment->offset, .end = segment->offset + segment->size };
	size_t lead = segment->offset % DIRECT_ALIGN;
	autofree char *bounce = bounce_alloc(lead + segment->size);
	struct io_file *file = segment->file;
	int err = 0;

	if (!bounce)
		return fail_no_memory();
	io.buffer = bounce + lead;
	if (file->writing)
		err = copy_here(dev, segment, bounce + lead, segment->ptr, s);
	if (!err)
		err = io_file_move(file, &io, io_file_route(file, &io, 1) == ROUTE_DISK);
	if (!err && segment->tally)
		err = tally_run_add(&(struct tally_run){ .tally = segment->tally,
							 .bytes = bounce + lead,
							 .offset = segment->offset,
							 .size = segment->size });
	if (!err && !file->writing && !segment->tally_only)
		err = copy_here(dev, segment, segment->ptr, bounce + lead, s);
	return err;
}

bool transfer_is_small(const struct transfer *transfer)
{
	return transfer->total <= INLINE_BYTES && transfer->count <= INLINE_SEGMENTS &&
	       !transfer->has_rows;
}

/* A save in the background starts its transfers long after their memory was looked at. */
static int refuse_suspended(const struct transfer *transfer)
{
	const struct account *account = transfer->dev ? transfer->dev->account : NULL;
	int err = 0;

	if (!account || !account->absent.ever_by_program)
		return 0;
	for (size_t i = 0; i < transfer->count && !err; i++)
		err = transfer->segments[i].ptr ? range_check(transfer->segments[i].ptr, 0) : 0;
	return err;
}

int transfer_start(struct transfer *transfer, struct stager *stager, cumoor_stream s)
{
	int err;

	PAUSE_SCOPE();
	err = refuse_suspended(transfer);
	if (err)
		return err;
	if (!transfer_is_small(transfer))
		return stager_submit(stager, transfer);
	transfer->ready_ns = now_ns();
	for (size_t i = 0; i < transfer->count && !err; i++)
		err = move_here(transfer->dev, &transfer->segments[i], s);
	transfer->request.moved = err ? 0 : transfer->total;
	traffic_add(transfer);
	transfer->request.done = true;
	block_refs_drop(&transfer->refs);
	return err;
}

int transfer_end(struct transfer *transfer, int err, cumoor_stream s)
{
	if (!err)
		return cumoor_request_wait(&transfer->request, s);
	if (transfer && transfer->dispatcher)
		cumoor_request_cancel(&transfer->request);
	else if (transfer)
		transfer_free(transfer);
	return err;
}
