// SPDX-License-Identifier: MIT
#include "pool/extent.h"

#include <string.h>

#include "sys/array.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/tag.h"

size_t extents_after(const struct extents *extents, uintptr_t addr)
{
	size_t low = 0, high = extents->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (extents->items[middle].end <= addr)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static const char *label_for(const struct extent *extent)
{
	if (extent->last_use)
		return "registration cache";
	return tag_current() ? tag_name(tag_current()) : "registered";
}

/* The module pins first: if the mapping changes before the driver has it, the pin is stale. */
static int extent_register(struct extent *extent)
{
	size_t size = extent->end - extent->start;
	void *ptr = (void *)extent->start;
	int err = device_any(&extent->registrar);

	if (!err)
		err = module_pin(ptr, size, label_for(extent), &extent->pin);
	if (err)
		return err;
	if (extent->last_use && extent->pin.kind != PIN_PINNED)
		err = fail(-EPERM, "memory that the module does not watch cannot be cached");
	else
		err = device_call(extent->registrar, host_register, ptr, size);
	if (!err)
		return 0;
	module_unpin(&extent->pin);
	return fail_within(err, "cannot register %s at %p", SIZE(size), ptr);
}

int extents_add(struct extents *extents, uintptr_t start, uintptr_t end, uint64_t use)
{
	struct extent extent = { .start = start, .end = end, .last_use = use };
	size_t index = extents_after(extents, start);
	int err = array_grow(&extents->items, &extents->room, extents->count);

	if (!err && settings.pinning)
		err = extent_register(&extent);
	if (err)
		return err;
	memmove(&extents->items[index + 1], &extents->items[index],
		(extents->count++ - index) * sizeof(extent));
	extents->items[index] = extent;
	extents->cached_bytes += use ? end - start : 0;
	return 0;
}

void extents_remove(struct extents *extents, size_t index)
{
	struct extent *extent = &extents->items[index];

	fence_set_wait(&extent->copies);
	fence_set_free(&extent->copies);
	if (extent->registrar)
		device_undo(extent->registrar, host_unregister, (void *)extent->start);
	module_unpin(&extent->pin);
	extents->cached_bytes -= extent->last_use ? extent->end - extent->start : 0;
	memmove(extent, extent + 1, (--extents->count - index) * sizeof(*extent));
}

bool extents_gap(const struct extents *extents, uintptr_t *start, uintptr_t *end)
{
	size_t i = extents_after(extents, *start);

	for (; i < extents->count && extents->items[i].start <= *start; i++)
		*start = extents->items[i].end;
	if (i < extents->count)
		*end = min_u64(*end, extents->items[i].start);
	return *start < *end;
}
