// SPDX-License-Identifier: MIT
#include "memory/registry.h"

#include "memory/extent.h"
#include "memory/memory.h"
#include "memory/pinned.h"
#include "memory/requested.h"
#include "sys/lock.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/size.h"

/* After the lock of any struct memory, and before any timeline's lock. */
static struct mutex lock;
static atomic_bool in_use;
static struct requested requested;
/* They cover all that is requested. */
static struct extents extents = { .cached = LIST_INIT(extents.cached) };

static struct range range_at(const void *ptr, size_t size)
{
	return (struct range){ (uintptr_t)ptr, (uintptr_t)ptr + size };
}

/* Register what is missing of a range. A large extent may be refused where pieces are not. */
static int cover(struct range range)
{
	for (struct range gap; extents_gap(&extents, range, &gap); range.start = gap.end) {
		int err = extents_add(&extents, gap, false);

		if (err && err != -EDQUOT && gap.end - gap.start > PINNED_PIECE) {
			gap.end = gap.start + PINNED_PIECE;
			err = extents_add(&extents, gap, false);
		}
		if (err)
			return err;
	}
	return 0;
}

static bool is_all_requested(struct range range)
{
	while (range.start < range.end) {
		struct range part = requested_first(&requested, range);

		if (part.start > range.start)
			return false;
		range.start = part.end;
	}
	return true;
}

/* Remove an extent, and register again what is still requested of it. What fails is staged instead.
 */
static void replace(struct extent *extent)
{
	struct range rest = extent->range;
	struct error_text before;

	error_save(&before);
	extents_remove(&extents, extent);
	while (rest.start < rest.end) {
		struct range part = requested_first(&requested, rest);

		if (cover(part))
			warn_once("part of a registered range is staged from now on: %s",
				  cumoor_error());
		rest.start = part.end;
	}
	error_restore(&before);
}

static bool is_cached(const struct extent *extent)
{
	return extent->cached;
}

static bool is_cached_and_stale(const struct extent *extent)
{
	return extent->cached && pin_is_stale(&extent->pin);
}

static bool is_cached_or_stale(const struct extent *extent)
{
	return extent->cached || pin_is_stale(&extent->pin);
}

/* Replace the extents in a range that are @doomed. */
static void sweep(struct range range, bool (*doomed)(const struct extent *extent))
{
	assert_held(&lock);
	for (struct extent *extent; (extent = extents_next(&extents, &range));)
		if (doomed(extent))
			replace(extent);
}

static void uncover_unrequested(struct range range)
{
	struct range rest = range;

	for (struct extent *extent; (extent = extents_next(&extents, &rest));)
		if (!extent->cached && !is_all_requested(range_common(extent->range, range)))
			replace(extent);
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
	struct range range = range_at(ptr, size);
	int err = 0;

	if (!in_use) {
		err = classify_ends(dev, ptr, size, ends);
		if (err || !in_use)
			return err;
	}
	mutex_lock(&lock);
	sweep(range, is_cached_and_stale);
	if (extents_first(&extents, range))
		ends[0] = ends[1] = CUMOOR_MEMORY_PAGEABLE;
	else
		err = classify_ends(dev, ptr, size, ends);
	mutex_unlock(&lock);
	return err;
}

void registry_forget(const void *ptr, size_t size)
{
	struct range rest = range_at(ptr, size);

	if (!in_use)
		return;
	mutex_lock(&lock);
	for (struct extent *extent; (extent = extents_next(&extents, &rest));)
		extents_remove(&extents, extent);
	mutex_unlock(&lock);
}

void registry_forget_device(const struct cumoor_device *dev)
{
	struct range rest = { 0, UINTPTR_MAX };

	mutex_lock(&lock);
	for (struct extent *extent; (extent = extents_next(&extents, &rest));) {
		if (extent->registrar == dev) {
			extent->registrar = NULL;
			extents_remove(&extents, extent);
		}
	}
	mutex_unlock(&lock);
}

static bool cache_evict(void)
{
	assert_held(&lock);
	if (list_empty(&extents.cached))
		return false;
	extents_remove(&extents, container_of(extents.cached.next, struct extent, link));
	return true;
}

bool registry_shed_cache(void)
{
	bool shed = false;

	mutex_lock(&lock);
	while (cache_evict())
		shed = true;
	mutex_unlock(&lock);
	return shed;
}

static bool is_limit(int err)
{
	return err == -EPERM || err == -EDQUOT || err == -ENOSPC;
}

static int cache_add(struct range range)
{
	size_t size = range.end - range.start;
	int err;

	if (size > settings.register_cache)
		return -ENOENT;
	if (!module_attached()) {
		warn_once(
			"CUMOOR_REGISTER_CACHE needs the kernel module: copies are staged instead");
		return -ENOENT;
	}
	sweep(range, is_cached);
	if (extents_first(&extents, range))
		return -ENOENT;
	while (extents.cached_bytes + size > settings.register_cache)
		cache_evict();
	in_use = true;
	do
		err = extents_add(&extents, range, true);
	while (is_limit(err) && cache_evict());
	return err ? -ENOENT : 0;
}

/*
 * The caller's own registration is not renewed when it turns stale: that may be a false alarm, and
 * the caller's copies may be using it. It is only not trusted.
 */
static bool is_covered(struct range range, bool cached_counts)
{
	struct range rest = range, gap;

	for (const struct extent *extent; (extent = extents_next(&extents, &rest));) {
		if (extent->cached) {
			if (!cached_counts)
				return false;
		} else if (pin_is_stale(&extent->pin)) {
			warn_once(
				"a registered range may have been unmapped, so its copies are staged");
			return false;
		}
	}
	return !extents_gap(&extents, range, &gap);
}

/* One copy must not cross from one registration into another. */
static int copy_extent(const struct registered_copy *copy, struct extent *extent, bool capturing)
{
	struct range part = range_common(extent->range, range_at(copy->host, copy->size));
	size_t at = part.start - (uintptr_t)copy->host, size = part.end - part.start;
	char *dst = copy->to_device ? copy->device : copy->host;
	const char *src = copy->to_device ? copy->host : copy->device;
	struct fence fence;
	int err = fence_set_reserve(&extent->copies, 1);

	if (extent->cached) {
		list_remove(&extent->link);
		list_append(&extents.cached, &extent->link);
	}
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
	struct range range = range_at(copy->host, copy->size);
	uint64_t capture;
	int err;

	if (!settings.pinning || (!in_use && !(may_cache && settings.register_cache)))
		return -ENOENT;
	err = device_call(copy->dev, stream_capture, copy->stream, &capture);
	if (err)
		return err;
	mutex_lock(&lock);
	sweep(range, is_cached_and_stale);
	if (!is_covered(range, may_cache))
		err = may_cache ? cache_add(range) : -ENOENT;
	for (struct extent *extent; !err && (extent = extents_next(&extents, &range));)
		err = copy_extent(copy, extent, capture);
	mutex_unlock(&lock);
	return err;
}

static int range_of(void *ptr, size_t size, struct range *range)
{
	struct memory *pinned;

	*range = range_at(ptr, size);
	if (!ptr || range->end <= range->start)
		return fail(-EINVAL, "%s bytes at %p are no range of memory", COUNT(size), ptr);
	/* This checks for a fork, and lists the process. */
	return memory_get(NULL, &pinned);
}

static int register_locked(struct range range)
{
	int err;

	assert_held(&lock);
	in_use = true;
	sweep(range, is_cached_or_stale);
	do
		err = cover(range);
	while (is_limit(err) && cache_evict());
	if (!err)
		err = requested_add(&requested, range);
	if (err)
		uncover_unrequested(range);
	return err;
}

int cumoor_register(void *ptr, size_t size)
{
	struct range range;
	int err = range_of(ptr, size, &range);

	if (err)
		return err;
	mutex_lock(&lock);
	err = register_locked(range);
	mutex_unlock(&lock);
	return err;
}

/* Outside the lock, so that a stalled stream holds up no other thread's copies. */
static void wait_for_copies(struct range range)
{
	struct fence_set copies = { 0 };

	mutex_lock(&lock);
	for (const struct extent *extent; (extent = extents_next(&extents, &range));)
		if (fence_set_merge(&copies, &extent->copies))
			fence_set_wait(&extent->copies);
	mutex_unlock(&lock);
	fence_set_wait(&copies);
	fence_set_free(&copies);
}

static int unregister_locked(struct range range)
{
	assert_held(&lock);
	if (!requested_remove(&requested, range))
		return fail(-ENOENT, "no range of %s bytes is registered at %p",
			    COUNT(range.end - range.start), (void *)range.start);
	uncover_unrequested(range);
	return 0;
}

int cumoor_unregister(void *ptr, size_t size)
{
	struct range range;
	int err = range_of(ptr, size, &range);

	if (err)
		return err;
	wait_for_copies(range);
	mutex_lock(&lock);
	err = unregister_locked(range);
	mutex_unlock(&lock);
	return err;
}
