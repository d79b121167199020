// SPDX-License-Identifier: MIT
/* Copies between device, pinned and pageable memory. */

#include <string.h>

#include "memory/registry.h"
#include "platform/pause.h"
#include "stage/pieces.h"
#include "stage/stager.h"

struct copy_call {
	struct cumoor_device *dev;
	char *dst;
	const char *src;
	size_t size;
	cumoor_stream stream;
	enum cumoor_memory dst_kind, src_kind;
};

/* cumoor_pinned_free() takes no stream, so the block has to remember this one. */
static int use_if_pinned(const struct copy_call *copy, const char *ptr, enum cumoor_memory kind)
{
	if (kind != CUMOOR_MEMORY_PINNED || !range_is_pooled_pinned(ptr))
		return 0;
	return cumoor_use(copy->dev, (void *)ptr, copy->stream);
}

static int copy_directly(const struct copy_call *copy)
{
	struct cumoor_piece piece = { copy->dst, copy->src, copy->size };
	int err = piece_send(copy->dev, &piece, copy->dst_kind == CUMOOR_MEMORY_PINNED,
			     copy->src_kind == CUMOOR_MEMORY_PINNED, copy->stream);
	uint64_t capture;

	if (!err)
		err = use_if_pinned(copy, copy->dst, copy->dst_kind);
	if (!err)
		err = use_if_pinned(copy, copy->src, copy->src_kind);
	/* After a failure nothing may be left running that no fence covers. */
	if (err && !copy->dev->ops->stream_capture(copy->dev->ctx, copy->stream, &capture) &&
	    !capture)
		device_undo(copy->dev, stream_sync, copy->stream);
	return err;
}

/* Through a buffer of our own: the driver refuses a range of which only a part is pinned. */
static int copy_here(const struct copy_call *copy)
{
	autofree char *bounce = bounce_alloc(copy->size);
	int err;

	if (!bounce)
		return fail_no_memory();
	if (copy->dst_kind == CUMOOR_MEMORY_DEVICE) {
		memcpy(bounce, copy->src, copy->size);
		return copy_and_sync(copy->dev, copy->dst, bounce, copy->size, copy->stream);
	}
	err = copy_and_sync(copy->dev, bounce, copy->src, copy->size, copy->stream);
	if (!err)
		memcpy(copy->dst, bounce, copy->size);
	return err;
}

static int copy_by_workers(const struct copy_call *copy)
{
	bool upward = copy->dst_kind == CUMOOR_MEMORY_DEVICE;
	struct segment segment = {
		.ptr = upward ? copy->dst : (char *)copy->src,
		.offset = (uintptr_t)(upward ? copy->src : copy->dst),
		.size = copy->size,
		.rows = 1,
	};
	struct transfer *transfer;
	int err = transfer_new(copy->dev, upward ? HOST_TO_DEVICE : DEVICE_TO_HOST, 1, copy->size,
			       &transfer);

	if (!err)
		err = transfer_add(transfer, segment, -1, NULL);
	if (!err)
		err = stager_submit(NULL, transfer);
	return transfer_end(transfer, err, copy->stream);
}

/* -ENOENT unless it is between a device and memory that is registered, or can be if @may_cache. */
static int copy_registered(const struct copy_call *copy, bool may_cache)
{
	bool upward = copy->dst_kind == CUMOOR_MEMORY_DEVICE;
	struct registered_copy registered = {
		.dev = copy->dev,
		.host = upward ? (char *)copy->src : copy->dst,
		.device = upward ? copy->dst : (char *)copy->src,
		.size = copy->size,
		.to_device = upward,
		.stream = copy->stream,
	};

	return registry_copy(&registered, may_cache);
}

static int copy_pageable(const struct copy_call *copy)
{
	bool staged =
		copy->dst_kind == CUMOOR_MEMORY_DEVICE || copy->src_kind == CUMOOR_MEMORY_DEVICE;
	int err = staged ? copy_registered(copy, false) : -ENOENT;

	if (err != -ENOENT)
		return err;
	err = device_refuse_capture(copy->dev, copy->stream, "copying pageable memory");
	if (!err)
		err = device_call(copy->dev, stream_sync, copy->stream);
	if (err)
		return err;
	if (!staged) {
		memcpy(copy->dst, copy->src, copy->size);
		return 0;
	}
	if (copy->size <= INLINE_BYTES)
		return copy_here(copy);
	err = copy_registered(copy, true);
	if (err == -ENOENT)
		return copy_by_workers(copy);
	/* To the caller, memory that the cache has pinned is still pageable. */
	if (!err)
		return device_call(copy->dev, stream_sync, copy->stream);
	device_undo(copy->dev, stream_sync, copy->stream);
	return err;
}

int cumoor_copy(struct cumoor_device *dev, void *dst, const void *src, size_t size, cumoor_stream s)
{
	struct copy_call copy = { .dev = dev, .dst = dst, .src = src, .size = size, .stream = s };
	int err = device_check(dev);

	if (err || !size)
		return err;
	if (!dst || !src)
		return fail_null();
	if ((uintptr_t)dst - (uintptr_t)src < size || (uintptr_t)src - (uintptr_t)dst < size)
		return fail(-EINVAL, "cumoor_copy: the ranges at %p and %p overlap", dst, src);
	PAUSE_SCOPE();
	err = range_classify(dev, dst, size, &copy.dst_kind);
	if (!err)
		err = range_classify(dev, src, size, &copy.src_kind);
	if (err)
		return err;
	if (copy.dst_kind == CUMOOR_MEMORY_PAGEABLE || copy.src_kind == CUMOOR_MEMORY_PAGEABLE)
		return copy_pageable(&copy);
	return copy_directly(&copy);
}
