// SPDX-License-Identifier: MIT
#include "pool/registry.h"

#include "pool/account.h"
#include "pool/extent.h"
#include "pool/pinned.h"
#include "sys/array.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"

struct range {
	uintptr_t start, end;
};

/* After the accounts' mutexes, and before any timeline's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool in_use;
static struct extents extents;
static uint64_t uses;

/* What the caller has registered. They may overlap, and the extents cover their union. */
static struct range *wanted;
static size_t wanted_count, wanted_room;

static bool reaches(size_t index, uintptr_t end)
{
	return index < extents.count && extents.items[index].start < end;
}

/* Register what is missing of a range. A large extent may be refused where pieces are not. */
static int cover(uintptr_t start, uintptr_t end)
{
	for (uintptr_t stop = end; extents_gap(&extents, &start, &stop); stop = end) {
		int err = extents_add(&extents, start, stop, 0);

		if (err && err != -EDQUOT && stop - start > PINNED_PIECE)
			err = extents_add(&extents, start, start + PINNED_PIECE, 0);
		if (err)
			return err;
	}
	return 0;
}

static bool is_all_wanted(struct range range)
{
	for (size_t i = 0; i < wanted_count && range.start < range.end;) {
		bool extends = wanted[i].start <= range.start && wanted[i].end > range.start;

		range.start = extends ? wanted[i].end : range.start;
		i = extends ? 0 : i + 1;
	}
	return range.start >= range.end;
}

/* Remove an extent, and register again what is still wanted of it. What fails is staged instead. */
static void replace(size_t index)
{
	struct range old = { extents.items[index].start, extents.items[index].end };
	struct error_text before;

	error_save(&before);
	extents_remove(&extents, index);
	for (size_t i = 0; i < wanted_count; i++)
		cover(max_u64(old.start, wanted[i].start), min_u64(old.end, wanted[i].end));
	error_restore(&before);
}

enum {
	SWEEP_CACHED = 1 << 0,
	SWEEP_UNWANTED = 1 << 1, /* the caller's, if any part is not wanted any more */
};

/* Replace the extents in a range that are stale, or that @which names. */
static void sweep(uintptr_t start, uintptr_t end, unsigned int which)
{
	for (size_t i; reaches(i = extents_after(&extents, start), end);) {
		const struct extent *extent = &extents.items[i];
		struct range range = { extent->start, extent->end };

		if (pin_is_stale(&extent->pin) ||
		    (extent->last_use ? which & SWEEP_CACHED
				      : which & SWEEP_UNWANTED && !is_all_wanted(range)))
			replace(i);
		start = range.end;
	}
}

static bool sweep_and_look(const void *ptr, size_t size, unsigned int which)
{
	uintptr_t start = (uintptr_t)ptr;
	bool touches;

	if (!in_use)
		return false;
	pthread_mutex_lock(&lock);
	sweep(start, start + size, which);
	touches = reaches(extents_after(&extents, start), start + size);
	pthread_mutex_unlock(&lock);
	return touches;
}

bool registry_vet(const void *ptr, size_t size)
{
	return sweep_and_look(ptr, size, 0);
}

void registry_forget(const void *ptr, size_t size)
{
	sweep_and_look(ptr, size, SWEEP_CACHED);
}

static bool cache_evict(void)
{
	size_t oldest = SIZE_MAX;

	for (size_t i = 0; i < extents.count; i++) {
		uint64_t use = extents.items[i].last_use;

		if (use && (oldest == SIZE_MAX || use < extents.items[oldest].last_use))
			oldest = i;
	}
	if (oldest != SIZE_MAX)
		extents_remove(&extents, oldest);
	return oldest != SIZE_MAX;
}

bool registry_shed_cache(void)
{
	bool shed = false;

	pthread_mutex_lock(&lock);
	while (cache_evict())
		shed = true;
	pthread_mutex_unlock(&lock);
	return shed;
}

static int cache_add(uintptr_t start, uintptr_t end)
{
	if (end - start > settings.register_cache)
		return -ENOENT;
	if (!module_attached()) {
		warn_once(
			"CUMOOR_REGISTER_CACHE needs the kernel module: copies are staged instead");
		return -ENOENT;
	}
	sweep(start, end, SWEEP_CACHED);
	if (reaches(extents_after(&extents, start), end))
		return -ENOENT;
	while (extents.cached_bytes + (end - start) > settings.register_cache)
		cache_evict();
	in_use = true;
	return extents_add(&extents, start, end, ++uses) ? -ENOENT : 0;
}

static bool is_covered(uintptr_t start, uintptr_t end, bool cached_counts)
{
	for (size_t i = extents_after(&extents, start); !cached_counts && reaches(i, end); i++)
		if (extents.items[i].last_use)
			return false;
	return !extents_gap(&extents, &start, &end);
}

/* One copy must not cross from one registration into another. */
static int copy_extent(const struct registered_copy *copy, struct extent *extent, bool capturing)
{
	uintptr_t host = (uintptr_t)copy->host;
	size_t at = max_u64(extent->start, host) - host;
	size_t size = min_u64(extent->end - host, copy->size) - at;
	char *dst = copy->to_device ? copy->device : copy->host;
	const char *src = copy->to_device ? copy->host : copy->device;
	struct fence fence;
	int err = fence_set_reserve(&extent->copies, 1);

	extent->last_use = extent->last_use ? ++uses : 0;
	if (!err)
		err = device_call(copy->dev, copy, dst + at, src + at, size, copy->stream);
	if (err || capturing)
		return err;
	err = fence_record(copy->dev, copy->stream, &fence);
	if (err)
		device_undo(copy->dev, stream_sync, copy->stream);
	fence_set_prune(&extent->copies);
	return err ? err : fence_set_add(&extent->copies, fence);
}

int registry_copy(const struct registered_copy *copy, bool may_cache)
{
	uintptr_t start = (uintptr_t)copy->host, end = start + copy->size;
	uint64_t capture;
	int err;

	if (!settings.pinning || (!in_use && !(may_cache && settings.register_cache)))
		return -ENOENT;
	err = device_call(copy->dev, stream_capture, copy->stream, &capture);
	if (err)
		return err;
	pthread_mutex_lock(&lock);
	sweep(start, end, 0);
	if (!is_covered(start, end, may_cache))
		err = may_cache ? cache_add(start, end) : -ENOENT;
	for (size_t i = extents_after(&extents, start); !err && reaches(i, end); i++)
		err = copy_extent(copy, &extents.items[i], capture);
	pthread_mutex_unlock(&lock);
	return err;
}

static int range_of(void *ptr, size_t size, struct range *range)
{
	struct account *account;

	*range = (struct range){ (uintptr_t)ptr, (uintptr_t)ptr + size };
	if (!ptr || range->end <= range->start)
		return fail(-EINVAL, "%s bytes at %p are no range of memory", COUNT(size), ptr);
	/* This checks for a fork, and lists the process. */
	return account_get(NULL, &account);
}

static int register_locked(struct range range)
{
	int err = array_grow(&wanted, &wanted_room, wanted_count);

	if (err)
		return err;
	in_use = true;
	sweep(range.start, range.end, SWEEP_CACHED);
	do
		err = cover(range.start, range.end);
	while (err == -EDQUOT && cache_evict());
	if (err)
		sweep(range.start, range.end, SWEEP_UNWANTED);
	else
		wanted[wanted_count++] = range;
	return err;
}

int cumoor_register(void *ptr, size_t size)
{
	struct range range;
	int err = range_of(ptr, size, &range);

	if (err)
		return err;
	pthread_mutex_lock(&lock);
	err = register_locked(range);
	pthread_mutex_unlock(&lock);
	return err;
}

/* Outside the lock, so that a stalled stream holds up no other thread's copies. */
static void wait_for_copies(struct range range)
{
	struct fence_set copies = { 0 };

	pthread_mutex_lock(&lock);
	for (size_t i = extents_after(&extents, range.start); reaches(i, range.end); i++)
		fence_set_merge(&copies, &extents.items[i].copies);
	pthread_mutex_unlock(&lock);
	fence_set_wait(&copies);
	fence_set_free(&copies);
}

static int unregister_locked(struct range range)
{
	for (size_t i = wanted_count; i--;) {
		if (wanted[i].start == range.start && wanted[i].end == range.end) {
			wanted[i] = wanted[--wanted_count];
			sweep(range.start, range.end, SWEEP_UNWANTED);
			return 0;
		}
	}
	return fail(-ENOENT, "no range of %s bytes is registered at %p",
		    COUNT(range.end - range.start), (void *)range.start);
}

int cumoor_unregister(void *ptr, size_t size)
{
	struct range range;
	int err = range_of(ptr, size, &range);

	if (err)
		return err;
	wait_for_copies(range);
	pthread_mutex_lock(&lock);
	err = unregister_locked(range);
	pthread_mutex_unlock(&lock);
	return err;
}
