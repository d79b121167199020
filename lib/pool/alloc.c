// SPDX-License-Identifier: MIT
#include "pool/alloc.h"

#include "gc/defer.h"
#include "ledger/record.h"
#include "place/place.h"
#include "platform/pause.h"
#include "pool/lane.h"
#include "pool/pending.h"
#include "pool/slow/search.h"
#include "sys/observer.h"
#include "sys/settings.h"

_Thread_local bool pressure_muted;
const struct evictor *_Atomic pressure_evictor;

static int alloc_in_account(struct pool *pool, const struct stream *stream, size_t size,
			    unsigned int place, bool impatient, void **ptr)
{
	struct account *account = pool->account;
	struct slow_alloc alloc = {
		.stream = stream->handle,
		.size = round_up(size, BLOCK_ALIGN),
		.asked = size,
		.ptr = ptr,
		.place = place,
		.capturing = stream->graph_pool,
		.impatient = impatient,
	};
	int err;

	/* A pause holds up no pinned memory, which its own copies need. */
	if (account->dev)
		pause_hold();
	account_lock(account);
	err = lane_get(pool, stream->timeline, &alloc.lane);
	if (alloc.capturing)
		account->gc->capturing++;
	if (!err)
		err = search_for_room(&alloc);
	if (alloc.capturing)
		account->gc->capturing--;
	account_unlock(account);
	if (account->dev)
		pause_drop();
	return err == -ENOSPC && alloc.over_budget ? -EDQUOT : err;
}

static bool run_pressure_callback(struct account *account, size_t size)
{
	bool (*pressure)(size_t size, void *data);
	bool freed;
	void *data;

	account_lock(account);
	pressure = account->pressure;
	data = account->pressure_data;
	account_unlock(account);
	if (!pressure || pressure_muted || callbacks_muted)
		return false;
	pressure_muted = true;
	freed = pressure(size, data);
	pressure_muted = false;
	return freed;
}

bool pressure_relieve(struct cumoor_device *dev, size_t size)
{
	struct account *account;

	if (account_get(dev, &account))
		return false;
	return (account->gc && defer_run(account->gc)) || run_pressure_callback(account, size);
}

bool pressure_make_way(struct cumoor_device *dev, size_t size)
{
	const struct evictor *evictor = pressure_evictor;
	int evicted = 0;

	if (pressure_muted || callbacks_muted)
		return false;
	if (evictor) {
		evicted = evictor->evict(dev, size);
		evictor->finish(dev);
	}
	return evicted > 0 || pressure_relieve(dev, size);
}

static bool is_full(int err)
{
	return err == -ENOSPC || err == -EDQUOT;
}

/*
 * Evicting is better than waiting or overflowing, so where there are buffers the tries are
 * impatient until none is left to evict. @stuck gets why an idle buffer could not leave.
 */
static int alloc_under_pressure(struct pool *pool, const struct stream *stream, size_t size,
				unsigned int place, struct error_text *stuck, void **ptr)
{
	const struct evictor *evictor =
		stream->graph_pool || pressure_muted ? NULL : pressure_evictor;
	struct account *account = pool->account;
	bool impatient = evictor && account->dev, must_finish = evictor && !callbacks_muted;

	for (;;) {
		int err = alloc_in_account(pool, stream, size, place, impatient, ptr), evicted = 0;

		if (is_full(err) && account->gc && !stream->graph_pool && defer_run(account->gc))
			continue;
		if (is_full(err) && evictor)
			evicted = evictor->evict(account->dev, size);
		if (evicted > 0)
			continue;
		if (evicted < 0)
			error_save(stuck);
		if (must_finish)
			evictor->finish(account->dev);
		if (!is_full(err) || (!impatient && !run_pressure_callback(account, size)))
			return err;
		impatient = false;
	}
}

int fail_full(struct pool *pool, size_t size, bool over_budget)
{
	account_lock(pool->account);
	pool->account->failures++;
	account_unlock(pool->account);
	record_refusals(!pool->account->dev, 1);
	observer.explain_full(pool, size, over_budget);
	return over_budget ? -EDQUOT : -ENOMEM;
}

static noinline int alloc_slowly(struct pool *pool, const struct stream *stream, size_t size,
				 unsigned int place, void **ptr)
{
	struct error_text stuck;
	int err;

	stuck.s[0] = '\0';
	err = size > MAX_BLOCK ? -ENOSPC
			       : alloc_under_pressure(pool, stream, size, place, &stuck, ptr);
	if (!is_full(err))
		return err;
	err = fail_full(pool, size, err == -EDQUOT);
	return stuck.s[0]
		       ? fail(err, "%s An idle buffer could not leave: %s", cumoor_error(), stuck.s)
		       : err;
}

int alloc_on(struct pool *pool, const struct stream *stream, size_t size, unsigned int place,
	     void **ptr)
{
	struct timeline *timeline = stream->timeline;
	int err;

	lanes_wake(pool->account, timeline);
	*ptr = size <= MAX_BLOCK && !pool->exact
		       ? lane_alloc(lane_find(pool, timeline), size, place)
		       : NULL;
	if (*ptr)
		return 0;
	timeline_unlock_awhile(timeline);
	err = alloc_slowly(pool, stream, size, place, ptr);
	timeline_relock(timeline);
	return err;
}

/* A block that there is no memory to give an ID is left out of the trace, with its free. */
static void trace_block(const struct account *account, const struct stream *stream, void *ptr)
{
	struct block *block = block_lock_at((uintptr_t)ptr);
	struct claims *claims;
	int err = claims_get(block, 0, &claims);

	block_unlock(block);
	if (!err)
		claims->trace_id = observer.allocated(
			account->dev->index, block->size - block->slack, stream->timeline->number,
			tag_name(block->tag), place_name(block->place), account->memory->reserved);
}

static int pool_for_stream(struct account *account, const struct stream *stream, struct pool **pool)
{
	if (!*pool)
		*pool = stream->graph_pool ? stream->graph_pool : account->main;
	else if (stream->graph_pool && stream->graph_pool != *pool)
		return fail(-EINVAL, "the stream's capture allocates from another sub-pool");
	else if (!stream->graph_pool && (*pool)->captured && !(*pool)->mixed)
		return fail(-EBUSY, "the sub-pool's memory belongs to a graph, so only captures "
				    "can allocate from it");
	return 0;
}

noinline int alloc_generally(struct cumoor_device *dev, struct pool *pool, size_t size,
			     unsigned int place, cumoor_stream s, void **ptr)
{
	struct account *account;
	struct stream stream;
	int err;

	if (!dev || !ptr)
		return fail(-EINVAL, "cumoor_alloc: a required argument is NULL");
	*ptr = NULL;
	err = account_get(dev, &account);
	if (err || !size)
		return err;
	err = stream_lock(account, s, pool, &stream);
	if (err)
		return err;
	err = pool_for_stream(account, &stream, &pool);
	if (!err)
		err = alloc_on(pool, &stream, size, place, ptr);
	/* A capture on another stream may use the block. */
	if (!err && account->gc->announced)
		lane_keep(lane_find(pool, stream.timeline));
	spin_unlock(&stream.timeline->lock);
	if (!err && unlikely(settings.trace))
		trace_block(account, &stream, *ptr);
	return err || stream.graph_pool ? err : defer_run_at_times(account->gc);
}

static always_inline bool alloc_quickly(struct account *account, struct pool *pool, size_t size,
					unsigned int place, cumoor_stream s, void **ptr)
{
	struct timeline *timeline;

	if (unlikely(size - 1 >= MAX_BLOCK || !ptr))
		return false;
	timeline = lock_for_warm_path(account, s);
	if (!timeline)
		return false;
	*ptr = lane_alloc(lane_find(pool, timeline), size, place);
	spin_unlock(&timeline->lock);
	return *ptr;
}

void *alloc_if_warm(struct cumoor_device *dev, size_t size, unsigned int place, cumoor_stream s)
{
	struct account *account = dev->account;
	void *ptr;

	return account && alloc_quickly(account, account->main, size, place, s, &ptr) ? ptr : NULL;
}

int cumoor_alloc(struct cumoor_device *dev, size_t size, cumoor_stream s, void **ptr)
{
	struct account *account = likely(dev) ? dev->account : NULL;
	unsigned int place = place_of_caller(size);

	if (likely(account && alloc_quickly(account, account->main, size, place, s, ptr)))
		return defer_run_at_times(account->gc);
	return alloc_generally(dev, NULL, size, place, s, ptr);
}

int cumoor_pool_alloc(struct cumoor_pool *handle, size_t size, cumoor_stream s, void **ptr)
{
	struct pool *pool = pool_of(handle);
	unsigned int place = place_of_caller(size);

	if (unlikely(!pool))
		return fail_no_pool(handle);
	if (likely(!pool->captured && !pool->exact &&
		   alloc_quickly(pool->account, pool, size, place, s, ptr)))
		return defer_run_at_times(pool->account->gc);
	return alloc_generally(pool->account->dev, pool, size, place, s, ptr);
}
