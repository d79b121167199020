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
		if (cover(max_u64(old.start, wanted[i].start), min_u64(old.end, wanted[i].end)))
			warn_once("part of a registered range is staged from now on: %s",
				  cumoor_error());
	error_restore(&before);
}

static bool is_cached(const struct extent *extent)
{
	return extent->last_use;
}

static bool is_cached_and_stale(const struct extent *extent)
{
	return is_cached(extent) && pin_is_stale(&extent->pin);
}

static bool is_cached_or_stale(const struct extent *extent)
{
	return is_cached(extent) || pin_is_stale(&extent->pin);
}

static bool is_partly_unwanted(const struct extent *extent)
{
	return !is_cached(extent) && !is_all_wanted((struct range){ extent->start, extent->end });
}

/* Replace the extents in a range that are @doomed. */
static void sweep(uintptr_t start, uintptr_t end, bool (*doomed)(const struct extent *extent))
{
	for (size_t i; reaches(i = extents_after(&extents, start), end);) {
		start = extents.items[i].end;
		if (doomed(&extents.items[i]))
			replace(i);
	}
}

static int classify_ends(struct cumoor_device *dev, const char *ptr, size_t size,
			 enum cumoor_memory ends[2])
{
	int err = device_call(dev, classify, ptr, &ends[0]);

	ends[1] = CUMOOR_MEMORY_PAGEABLE;
	if (err || ends[0] == CUMOOR_MEMORY_PAGEABLE)
		return err;
	return device_call(dev, classify, ptr + size - 1, &ends[1]);
}

/* Under the lock, or a registration made meanwhile would pass for memory that is always pinned. */
int registry_classify(struct cumoor_device *dev, const void *ptr, size_t size,
		      enum cumoor_memory ends[2])
{
	uintptr_t start = (uintptr_t)ptr;
	int err = 0;

	if (!in_use) {
		err = classify_ends(dev, ptr, size, ends);
		if (err || !in_use)
			return err;
	}
	pthread_mutex_lock(&lock);
	sweep(start, start + size, is_cached_and_stale);
	if (reaches(extents_after(&extents, start), start + size))
		ends[0] = ends[1] = CUMOOR_MEMORY_PAGEABLE;
	else
		err = classify_ends(dev, ptr, size, ends);
	pthread_mutex_unlock(&lock);
	return err;
}

void registry_forget(const void *ptr, size_t size)
{
	uintptr_t start = (uintptr_t)ptr;

	if (!in_use)
		return;
	pthread_mutex_lock(&lock);
	for (size_t i; reaches(i = extents_after(&extents, start), start + size);)
		extents_remove(&extents, i);
	pthread_mutex_unlock(&lock);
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

static bool is_limit(int err)
{
	return err == -EPERM || err == -EDQUOT || err == -ENOSPC;
}

static int cache_add(uintptr_t start, uintptr_t end)
{
	int err;

	if (end - start > settings.register_cache)
		return -ENOENT;
	if (!module_attached()) {
		warn_once(
			"CUMOOR_REGISTER_CACHE needs the kernel module: copies are staged instead");
		return -ENOENT;
	}
	sweep(start, end, is_cached);
	if (reaches(extents_after(&extents, start), end))
		return -ENOENT;
	while (extents.cached_bytes + (end - start) > settings.register_cache)
		cache_evict();
	in_use = true;
	do
		err = extents_add(&extents, start, end, ++uses);
	while (is_limit(err) && cache_evict());
	return err ? -ENOENT : 0;
}

/*
 * The caller's own registration is not renewed when it turns stale: that may be a false alarm, and
 * the caller's copies may be using it. It is only not trusted.
 */
static bool is_covered(uintptr_t start, uintptr_t end, bool cached_counts)
{
	for (size_t i = extents_after(&extents, start); reaches(i, end); i++) {
		if (is_cached(&extents.items[i])) {
			if (!cached_counts)
				return false;
		} else if (pin_is_stale(&extents.items[i].pin)) {
			warn_once(
				"a registered range may have been unmapped, so its copies are staged");
			return false;
		}
	}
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
	sweep(start, end, is_cached_and_stale);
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
	sweep(range.start, range.end, is_cached_or_stale);
	do
		err = cover(range.start, range.end);
	while (is_limit(err) && cache_evict());
	if (err)
		sweep(range.start, range.end, is_partly_unwanted);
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
		if (fence_set_merge(&copies, &extents.items[i].copies))
			fence_set_wait(&extents.items[i].copies);
	pthread_mutex_unlock(&lock);
	fence_set_wait(&copies);
	fence_set_free(&copies);
}

static int unregister_locked(struct range range)
{
	for (size_t i = wanted_count; i--;) {
		if (wanted[i].start == range.start && wanted[i].end == range.end) {
			wanted[i] = wanted[--wanted_count];
			sweep(range.start, range.end, is_partly_unwanted);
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
