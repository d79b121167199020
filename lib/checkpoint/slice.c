// SPDX-License-Identifier: MIT
#include "checkpoint/slice.h"

#include "sys/error.h"
#include "sys/process.h"
#include "sys/size.h"

static int check_buffer(const struct cumoor_slice *slice, uint64_t reach)
{
	struct cumoor_buffer_info info = { .struct_size = sizeof(info) };
	int err;

	if (slice->ptr)
		return fail(-EINVAL, "it has both an address and a buffer");
	err = cumoor_buffer_info(slice->buffer, &info);
	if (!err && reach > excess(info.size, slice->offset))
		return fail(-EINVAL, "it needs %s bytes from byte %s on, but its buffer has %s",
			    COUNT(reach), COUNT(slice->offset), COUNT(info.size));
	return err;
}

int slice_check_memory(struct cumoor_device *dev, const struct cumoor_slice *slice,
		       const struct box *box, bool *host)
{
	struct segment all = { .ptr = slice->ptr, .size = box_reach(box) };
	int err;

	if (slice->buffer)
		return check_buffer(slice, all.size);
	if (slice->offset)
		return fail(-EINVAL, "it has an offset but no buffer: add that to its address");
	/*
	 * Without a device, one that is open anyway can still tell that it is not the host's. But a
	 * forked child must not ask the driver, and has no device memory.
	 */
	err = segment_classify(dev || process_check() ? dev : device_first_open(), &all);
	if (!err && !all.host && !dev)
		return fail(-EINVAL, "it is in device memory, but the device is NULL");
	*host = all.host;
	return err;
}
