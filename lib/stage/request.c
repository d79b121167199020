// SPDX-License-Identifier: MIT
#include "stage/request.h"

#include "pool/registry.h"
#include "stage/stager.h"
#include "sys/process.h"
#include "sys/size.h"

int request_new(struct cumoor_device *dev, enum direction direction, size_t count,
		struct cumoor_request **out)
{
	struct cumoor_request *request = calloc(1, sizeof(*request));

	if (!request)
		return fail_no_memory();
	request->segments = calloc(max_u64(count, 1), sizeof(*request->segments));
	if (!request->segments) {
		free(request);
		return fail_no_memory();
	}
	request->dev = dev;
	request->direction = direction;
	pthread_cond_init(&request->finished, NULL);
	*out = request;
	return 0;
}

int request_channel(struct cumoor_request *request, int fd, const char *name,
		    struct channel **channel)
{
	unsigned int how = (request->direction == TO_FILE ? CHANNEL_WRITE : 0) |
			   (request->total > INLINE_BYTES ? CHANNEL_LARGE : 0);
	int err;

	*channel = request->channels;
	if (*channel && (*channel)->fd == fd)
		return 0;
	err = channel_open(fd, name, how, channel);
	if (err)
		return err;
	(*channel)->next = request->channels;
	request->channels = *channel;
	return 0;
}

void request_free(struct cumoor_request *request)
{
	while (request->channels) {
		struct channel *channel = request->channels;

		request->channels = channel->next;
		channel_close(channel);
	}
	holds_drop(&request->holds);
	fence_set_free(&request->copies);
	pthread_cond_destroy(&request->finished);
	free(request->segments);
	free(request);
}

int range_classify(struct cumoor_device *dev, const void *ptr, size_t size,
		   enum cumoor_memory *kind)
{
	enum cumoor_memory ends[2];
	int err = range_check(ptr, size);

	/* The driver calls an overflow page host memory, though only a device can reach it. */
	*kind = range_is_pooled_device(ptr) ? CUMOOR_MEMORY_DEVICE : CUMOOR_MEMORY_PAGEABLE;
	if (err || *kind == CUMOOR_MEMORY_DEVICE)
		return err;
	err = registry_classify(dev, ptr, size, ends);
	if (err)
		return err;
	if (ends[0] == ends[1])
		*kind = ends[0];
	else if (ends[0] == CUMOOR_MEMORY_DEVICE)
		return fail(-EINVAL, "%s bytes at %p run past the end of device memory",
			    COUNT(size), ptr);
	return 0;
}

int destination_check(struct cumoor_device *dev, const void *ptr, size_t size)
{
	enum cumoor_memory kind;
	int err = range_classify(dev, ptr, size, &kind);

	if (!err && kind != CUMOOR_MEMORY_DEVICE)
		return fail(-EINVAL, "the destination %p is not device memory", ptr);
	return err;
}

void *bounce_alloc(size_t size)
{
	void *bounce = aligned_alloc(DIRECT_ALIGN, round_up(size, DIRECT_ALIGN));

	if (bounce)
		registry_forget(bounce, size);
	return bounce;
}

int copy_and_sync(struct cumoor_device *dev, void *dst, const void *src, size_t size,
		  cumoor_stream s)
{
	int err = device_call(dev, copy, dst, src, size, s);

	return err ? err : device_call(dev, stream_sync, s);
}

static int request_result(const struct cumoor_request *request)
{
	if (request->result)
		error_restore(&request->message);
	return request->result;
}

int cumoor_request_poll(struct cumoor_request *request, uint64_t *bytes)
{
	int err = request ? process_check() : fail_null();
	bool done;

	if (err)
		return err;
	done = request->done;
	if (bytes)
		*bytes = request->moved;
	return done ? request_result(request) : -EINPROGRESS;
}

int cumoor_request_wait(struct cumoor_request *request, cumoor_stream s)
{
	int err = request ? process_check() : fail_null();

	if (err)
		return err;
	if (request->end)
		return request->end(request, false);
	stager_wait(request, UINT64_MAX);
	/* Where the stream cannot wait for the copies, this thread does. */
	if (request->copies.count && (device_refuse_capture(request->dev, s, "waiting") ||
				      fence_set_wait_on(&request->copies, request->dev, s)))
		err = fence_set_wait(&request->copies);
	if (!err)
		err = request_result(request);
	request_free(request);
	return err;
}

int cumoor_request_cancel(struct cumoor_request *request)
{
	int err = request ? process_check() : fail_null();

	if (err)
		return err;
	if (request->end)
		return request->end(request, true);
	stager_cancel(request);
	stager_wait(request, UINT64_MAX);
	err = fence_set_wait(&request->copies);
	request_free(request);
	return err;
}
