// SPDX-License-Identifier: MIT
#include "buffer/access.h"

#include "sys/process.h"

#define FEW 16

/* One public call. */
struct call {
	struct stream stream;
	struct cumoor_access *merged, few_merged[FEW];
	struct acquire **acquires, *few_acquires[FEW];
	size_t count;
};

static int by_serial(const void *left, const void *right)
{
	const struct cumoor_access *a = left, *b = right;

	return compare_u64(a->buffer->serial, b->buffer->serial);
}

long accesses_merge(const struct cumoor_access *accesses, size_t count,
		    struct cumoor_access *merged)
{
	bool sorted = true;
	long kept = 0;

	for (size_t i = 0; i < count; i++) {
		if (!accesses[i].buffer || !mode_is_valid(accesses[i].mode))
			return fail(-EINVAL, "access %zu has no %s", i,
				    accesses[i].buffer ? "valid mode" : "buffer");
		merged[i] = accesses[i];
		sorted &= !i || by_serial(&merged[i - 1], &merged[i]) <= 0;
	}
	if (!sorted)
		qsort(merged, count, sizeof(*merged), by_serial);
	for (size_t i = 0; i < count; i++) {
		if (kept && merged[kept - 1].buffer == merged[i].buffer)
			merged[kept - 1].mode = mode_merge(merged[kept - 1].mode, merged[i].mode);
		else
			merged[kept++] = merged[i];
	}
	return kept;
}

size_t merged_find(const struct cumoor_access *merged, size_t count,
		   const struct cumoor_buffer *buffer)
{
	size_t low = 0;

	while (count > 1) {
		if (merged[low + count / 2].buffer->serial <= buffer->serial)
			low += count / 2;
		count -= count / 2;
	}
	return low;
}

static void call_free(struct call *call)
{
	if (call->merged != call->few_merged) {
		free(call->merged);
		free(call->acquires);
	}
}

static int call_begin(struct call *call, struct cumoor_device *dev,
		      const struct cumoor_access *accesses, size_t count, cumoor_stream s)
{
	long result = accesses || !count ? process_check() : fail(-EINVAL, "the accesses are NULL");

	if (result)
		return (int)result;
	call->merged = count > FEW ? calloc(count, sizeof(*call->merged)) : call->few_merged;
	call->acquires = count > FEW ? calloc(count, sizeof(struct acquire *)) : call->few_acquires;
	result = call->merged && call->acquires ? accesses_merge(accesses, count, call->merged)
						: fail_no_memory();
	call->count = result;
	if (result >= 0)
		result = stream_open(&call->stream, dev, s);
	if (result)
		call_free(call);
	return (int)result;
}

static void call_end(struct call *call)
{
	stream_close(&call->stream);
	call_free(call);
}

static int take(struct call *call)
{
	size_t made;
	int err;

	for (made = 0; made < call->count; made++) {
		call->acquires[made] = malloc(sizeof(struct acquire));
		if (!call->acquires[made])
			break;
		call->acquires[made]->buffer = call->merged[made].buffer;
		call->acquires[made]->mode = call->merged[made].mode;
		call->acquires[made]->run = 0;
	}
	err = made < call->count ? fail_no_memory()
				 : acquire_all(&call->stream, call->acquires, made);
	for (size_t i = 0; i < made; i++) {
		if (err) {
			free(call->acquires[i]);
			continue;
		}
		call->merged[i].ptr = call->acquires[i]->ptr;
		/* Release, since the thread that finds it granted may free it. */
		atomic_store_explicit(&call->acquires[i]->granted, true, memory_order_release);
	}
	return err;
}

int cumoor_acquire(struct cumoor_device *dev, struct cumoor_access *accesses, size_t count,
		   cumoor_stream s)
{
	struct call call;
	int err = call_begin(&call, dev, accesses, count, s);

	if (err)
		return err;
	err = take(&call);
	for (size_t i = 0; i < count; i++)
		accesses[i].ptr =
			err ? NULL
			    : call.merged[merged_find(call.merged, call.count, accesses[i].buffer)]
					.ptr;
	call_end(&call);
	return err;
}

int cumoor_release(struct cumoor_device *dev, const struct cumoor_access *accesses, size_t count,
		   cumoor_stream s)
{
	struct fence fence;
	struct call call;
	int err = call_begin(&call, dev, accesses, count, s);

	if (err)
		return err;
	fence = stream_fence(&call.stream);
	for (size_t i = 0; i < call.count; i++) {
		struct cumoor_buffer *buffer = call.merged[i].buffer;
		struct acquire *acquire;

		buffer_lock(buffer);
		acquire = acquire_find(buffer, &call.stream, call.merged[i].mode);
		if (acquire)
			acquire_release(acquire, fence);
		else
			err = fail(-EINVAL, "cannot release a buffer that was not acquired on that "
					    "stream and in that mode");
		buffer_unlock(buffer);
		free(acquire);
	}
	call_end(&call);
	return err;
}
