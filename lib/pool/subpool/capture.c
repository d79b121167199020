// SPDX-License-Identifier: MIT
#include "pool/subpool/capture.h"

#include "platform/platform.h"
#include "sys/containers/array.h"
#include "sys/thread.h"

/* A stream in a capture. Its ID cannot be asked for, and its fences pass when the capture ends. */
struct branch {
	cumoor_stream stream;
	uint64_t thread; /* which tells per-thread streams apart */
	struct timeline *timeline;
};

struct capture {
	struct list link;
	uint64_t id; /* 0 until an announced capture is first seen under way */
	bool announced;
	struct branch origin;
	uint64_t origin_key; /* of a mixed pool: from before the capture, when it could be asked for
			      */
	struct pool *pool;
	struct fence before; /* of a mixed pool: the origin's work before the capture */
	struct branch *branches;
	size_t count, room;
};

static bool branch_is(const struct branch *branch, cumoor_stream s)
{
	return branch->stream == s &&
	       (s != CUMOOR_STREAM_PER_THREAD || branch->thread == thread_serial());
}

static int capture_add(struct pool *pool, cumoor_stream s, struct capture **out)
{
	struct capture *capture;

	if (pool->exact)
		return fail(-EINVAL, "a capture cannot allocate from an exact sub-pool");
	capture = calloc(1, sizeof(*capture));
	if (!capture)
		return fail_no_memory();
	capture->origin = (struct branch){ s, thread_serial(), NULL };
	capture->pool = pool;
	pool->captured = true;
	list_append(&pool->account->captures, &capture->link);
	*out = capture;
	return 0;
}

/* The graph may use any block that is live during its capture. */
static void keep_live_blocks(struct pool *pool)
{
	struct lane *lane;

	list_for_each(lane, &pool->lanes, link) {
		spin_lock(&lane->timeline->lock);
		if (lane->used)
			lane_keep(lane);
		spin_unlock(&lane->timeline->lock);
	}
}

static void capture_remove(struct account *account, struct capture *capture)
{
	/* Work from before the capture may still use what it has freed. */
	bool busy = fence_poll(capture->before);

	for (size_t i = 0; i < capture->count; i++) {
		struct timeline *timeline = capture->branches[i].timeline;

		if (busy)
			timeline_pass_with(timeline, capture->before);
		else
			timeline_pass(timeline);
		timeline->next = account->idle_branches;
		account->idle_branches = timeline;
	}
	list_remove(&capture->link);
	free(capture->branches);
	free(capture);
}

/* @found is NULL if there is none. It fails if one that might be it could not be asked. */
static int capture_find(struct account *account, uint64_t id, struct capture **found)
{
	struct capture *capture;
	int err = 0;

	list_for_each(capture, &account->captures, link) {
		cumoor_stream origin = capture->origin.stream;
		uint64_t its = capture->id;
		int asked = 0;

		/* A side stream knows only the ID, so learn that from the announced stream. */
		if (!its && branch_is(&capture->origin, origin))
			asked = device_call(account->dev, stream_capture, origin, &its);
		if (asked)
			err = asked;
		else
			capture->id = its;
		*found = capture;
		if (capture->id == id)
			return 0;
	}
	*found = NULL;
	return err;
}

/* It has no ID any more. One that was not announced cannot be told from earlier ones on @s. */
static int capture_find_ruined(struct account *account, cumoor_stream s, struct capture **found)
{
	list_for_each(*found, &account->captures, link) {
		const struct capture *capture = *found;
		bool has_stream = branch_is(&capture->origin, s);

		for (size_t i = 0; i < capture->count; i++)
			has_stream |= branch_is(&capture->branches[i], s);
		if (capture->announced && has_stream)
			return 0;
	}
	return fail(-ENOTSUP, "the stream's capture is ruined: end it first");
}

static int capture_get(struct account *account, uint64_t id, cumoor_stream s, struct pool *pool,
		       struct capture **capture)
{
	int err = id == RUINED_CAPTURE ? capture_find_ruined(account, s, capture)
				       : capture_find(account, id, capture);

	if (err || *capture)
		return err;
	if (!pool)
		err = pool_open(account, account->main->plain ? CUMOOR_POOL_PLAIN : 0, -1, &pool);
	if (!err)
		err = capture_add(pool, s, capture);
	if (err)
		return err;
	(*capture)->id = id;
	keep_live_blocks(pool);
	return 0;
}

/* One that has joined the capture and is not attached gets a key that no stream outside one has. */
static uint64_t branch_key(const struct capture *capture, cumoor_stream s)
{
	struct timeline *timeline;
	uint64_t key;

	if (capture->origin_key && branch_is(&capture->origin, s))
		return capture->origin_key;
	timeline = gc_lock_attached(capture->pool->account->gc, s);
	if (!timeline)
		return ~(s == CUMOOR_STREAM_PER_THREAD ? 2 * thread_serial() + 1
						       : 2 * (uintptr_t)s);
	key = timeline->links[BY_ID].key;
	spin_unlock(&timeline->lock);
	return key;
}

/* An idle one whose memory the stream with @key may inherit; NULL when out of memory. */
static struct timeline *branch_timeline(const struct pool *pool, uint64_t key)
{
	struct timeline **place;

	for (place = &pool->account->idle_branches; *place; place = &(*place)->next) {
		struct timeline *timeline = *place;
		const struct lane *lane = lane_find(pool, timeline);

		if ((lane && lane->keeper && lane->keeper != keeper_of(key)) ||
		    fence_poll((struct fence){ timeline, timeline->issued }))
			continue;
		*place = timeline->next;
		timeline_pass(timeline);
		return timeline;
	}
	return timeline_new(NULL);
}

static int branch_get(struct capture *capture, cumoor_stream s, struct timeline **timeline)
{
	uint64_t key;

	for (size_t i = 0; i < capture->count; i++) {
		*timeline = capture->branches[i].timeline;
		if (branch_is(&capture->branches[i], s))
			return 0;
	}
	if (array_grow(&capture->branches, &capture->room, capture->count))
		return -ENOMEM;
	key = branch_key(capture, s);
	*timeline = branch_timeline(capture->pool, key);
	if (!*timeline)
		return fail_no_memory();
	(*timeline)->links[BY_ID].key = key;
	capture->branches[capture->count++] = (struct branch){ s, thread_serial(), *timeline };
	return 0;
}

int stream_lock(struct account *account, cumoor_stream s, struct pool *pool, struct stream *stream)
{
	struct capture *capture;
	uint64_t id;
	int err;

	*stream = (struct stream){ .dev = account->dev, .handle = s };
	err = gc_lock(account->gc, s, &stream->timeline, &id);
	if (likely(err || !id))
		return err;
	account_lock(account);
	err = capture_get(account, id, s, pool, &capture);
	if (!err)
		err = branch_get(capture, s, &stream->timeline);
	if (!err) {
		stream->graph_pool = capture->pool;
		spin_lock(&stream->timeline->lock);
	}
	account_unlock(account);
	return err;
}

int stream_lock_any(struct account *account, cumoor_stream s, struct stream *stream)
{
	int err;

	if (s != CUMOOR_STREAM_ALL) {
		uint64_t id = 0;

		err = stream_lock(account, s, NULL, stream);
		if (err == -ENOTSUP)
			device_undo(account->dev, stream_capture, s, &id);
		/* Nothing of a ruined capture will run, but what came before it may. */
		if (id != RUINED_CAPTURE)
			return err;
	}
	*stream = (struct stream){ .dev = account->dev,
				   .handle = CUMOOR_STREAM_ALL,
				   .timeline = account->gc->all };
	err = device_fence_check(account->dev);
	if (!err)
		spin_lock(&stream->timeline->lock);
	return err;
}

int captures_close(struct pool *pool)
{
	struct capture *capture, *next;

	assert_account_locked(pool->account);
	list_for_each(capture, &pool->account->captures, link)
		if (capture->pool == pool && capture->announced)
			return fail(-EBUSY, "a capture into this sub-pool has not ended");
	list_for_each_safe(capture, next, &pool->account->captures, link)
		if (capture->pool == pool)
			capture_remove(pool->account, capture);
	return 0;
}

static struct capture *announced_on(struct account *account, cumoor_stream s)
{
	struct capture *capture;

	list_for_each(capture, &account->captures, link)
		if (capture->announced && branch_is(&capture->origin, s))
			return capture;
	return NULL;
}

int cumoor_capture_begin(struct cumoor_device *dev, cumoor_stream s, struct cumoor_pool *handle)
{
	struct pool *pool = pool_of(handle);
	struct fence before = { 0 };
	struct capture *capture;
	struct account *account;
	uint64_t id = 0;
	int err = pool ? device_check(dev) : fail_no_pool(handle);

	if (!err)
		err = device_refuse_capture(dev, s, "announcing a capture");
	if (err)
		return err;
	account = pool->account;
	if (account->dev != dev)
		return fail(-EINVAL, "the sub-pool is not device %d's", dev->index);
	if (pool->mixed)
		err = fence_record(dev, s, &before) ?: device_call(dev, stream_id, s, &id);
	if (err)
		return err;
	account_lock(account);
	if (announced_on(account, s))
		err = fail(-EBUSY, "a capture is announced on this stream already");
	else
		err = capture_add(pool, s, &capture);
	if (!err) {
		capture->announced = true;
		capture->before = before;
		capture->origin_key = pool->mixed ? stream_key(id) : 0;
		gc_capture_begin(account->gc);
		keep_live_blocks(pool);
	}
	account_unlock(account);
	return err;
}

int cumoor_capture_end(struct cumoor_device *dev, cumoor_stream s)
{
	struct capture *capture;
	struct account *account;
	int err = device_check(dev);

	if (!err)
		err = device_refuse_capture(dev, s, "announcing the end of a capture");
	if (!err)
		err = account_get(dev, &account);
	if (err)
		return err;
	account_lock(account);
	capture = announced_on(account, s);
	if (capture) {
		capture_remove(account, capture);
		gc_capture_end(account->gc);
	} else {
		err = fail(-EINVAL, "no capture is announced on this stream");
	}
	account_unlock(account);
	return err;
}

int cumoor_capture_pool(struct cumoor_device *dev, cumoor_stream s, struct cumoor_pool **handle)
{
	struct account *account;
	struct stream stream;
	int err = dev && handle ? account_get(dev, &account) : fail_null();

	if (!err)
		err = stream_lock(account, s, NULL, &stream);
	if (err)
		return err;
	spin_unlock(&stream.timeline->lock);
	*handle = stream.graph_pool ? stream.graph_pool->handle : NULL;
	return stream.graph_pool ? 0 : fail(-EINVAL, "the stream is not capturing");
}
