// SPDX-License-Identifier: MIT
/*
 * A copy whose buffer another thread keeps busy is waited for, unless that thread may itself be
 * waiting for the same kind of room. Room on a device may take pinned memory, but never the other
 * way round, so these waits form no cycle.
 *
 * Where nothing can leave, threads that all try would find a copy in each other's hands for ever.
 * So a search does not wait for a copy that anyone has found unable to leave since it began.
 */

#include "buffer/evict.h"

#include "buffer/acquire.h"
#include "buffer/copy.h"
#include "buffer/evict_queue.h"
#include "buffer/fetch.h"
#include "buffer/source.h"
#include "stats/census.h"

#define PATIENCE_NS (50 * NS_PER_US)

/* How many copies that streams are still using are passed over for one that they are not. */
#define LAGGING_CANDIDATES 8

struct victim_search {
	struct evict_queue *queue;
	enum busy room;
	uint64_t number;
	size_t below;	     /* of those that must be saved: a copy of this size could not be */
	bool wrapped_failed; /* nor could one that has wrapped memory to go to */
	bool coming;   /* at the last look: another thread has a copy in hand that may yet leave */
	bool departed; /* a copy has left since this thread last looked */
};

static _Atomic uint64_t searches;

static bool is_clean(const struct copy *copy)
{
	return !copy_is_ready(copy) || contents_beside(copy->buffer, copy);
}

static bool has_wrapped_host(const struct copy *copy)
{
	const struct copy *host = copy_find(copy->buffer, NULL);

	return host && host->wrapped;
}

static void note_staying(struct copy *copy)
{
	copy->stayed = searches;
}

static void note_in_hand(struct victim_search *search, const struct copy *copy)
{
	search->coming |= copy->stayed < search->number;
}

/* Beside a writer nothing may move or be busy, but what its copy has too can be dropped. */
static bool is_in_use(const struct copy *copy)
{
	const struct cumoor_buffer *buffer = copy->buffer;

	return copy->acquires || copy->fixed ||
	       (buffer->writer && (copy->request || !copy_is_ready(buffer->acquires->copy)));
}

static bool has_a_way_out(const struct victim_search *search, const struct copy *copy)
{
	return is_clean(copy) || (has_wrapped_host(copy) ? !search->wrapped_failed
							 : copy->buffer->size < search->below);
}

static bool can_leave(struct victim_search *search, struct copy *copy)
{
	enum busy busy = copy->buffer->busy;

	if (is_in_use(copy)) {
		note_staying(copy);
		return false;
	}
	if (busy) {
		if (busy < search->room)
			note_in_hand(search, copy);
		return false;
	}
	if (has_a_way_out(search, copy))
		return true;
	note_staying(copy);
	if (!has_wrapped_host(copy))
		evict_queue_strand(copy);
	return false;
}

/* Whether only stranded copies are left, and none that is small enough to be worth a try. */
static bool is_exhausted(const struct victim_search *search)
{
	const struct minheap_node *first = minheap_first(&search->queue->copies);

	return !first || (first->key >= STRANDED_KEY && first->key - STRANDED_KEY >= search->below);
}

/* @lagging is a fence that was found not to have passed, to spare asking about later ones. */
static bool has_passed(struct fence fence, struct fence *lagging)
{
	if (fence_passed(fence))
		return true;
	if ((fence.timeline != lagging->timeline || fence.seq < lagging->seq) && !fence_poll(fence))
		return true;
	*lagging = fence;
	return false;
}

static bool is_at_rest(const struct copy *copy, struct fence *lagging)
{
	for (size_t i = 0; i < copy->readers.count; i++)
		if (!has_passed(copy->readers.fences[i], lagging))
			return false;
	return has_passed(copy->written, lagging);
}

/* The next copy that can leave, off the heap and with its buffer locked. */
static struct copy *lock_next_idle(struct victim_search *search, struct copy **passed_over)
{
	struct minheap *heap = &search->queue->copies;

	assert_held(&search->queue->lock);
	while (!is_exhausted(search)) {
		struct copy *copy = container_of(minheap_first(heap), struct copy, node);
		bool locked = light_trylock(&copy->buffer->lock);

		if (!locked)
			note_in_hand(search, copy);
		if (locked && evict_queue_key(copy) > copy->node.key) {
			minheap_rekey(heap, &copy->node, evict_queue_key(copy));
		} else {
			minheap_remove(heap, &copy->node);
			copy->passed_over = *passed_over;
			*passed_over = copy;
			if (locked && can_leave(search, copy))
				return copy;
		}
		if (locked)
			light_unlock(&copy->buffer->lock);
	}
	return NULL;
}

/* Whether nothing but their last uses has put @other after @first in the queue. */
static bool is_of_a_kind(const struct copy *first, const struct copy *other)
{
	uint64_t key = evict_queue_key(other);

	return key < EXPECTED_KEY && !other->prefetched &&
	       (key < WARM_KEY) == (evict_queue_key(first) < WARM_KEY);
}

/* Its memory's next owner waits for its streams, so one that is stalled should not be chosen. */
static struct copy *lock_best_idle(struct victim_search *search, struct copy **passed_over)
{
	struct copy *first = lock_next_idle(search, passed_over), *other;
	struct fence lagging = { 0 };

	if (!first || first->buffer->next_use || is_at_rest(first, &lagging))
		return first;
	for (int i = 0; i < LAGGING_CANDIDATES && (other = lock_next_idle(search, passed_over));
	     i++) {
		if (is_of_a_kind(first, other) && is_at_rest(other, &lagging)) {
			light_unlock(&first->buffer->lock);
			return other;
		}
		light_unlock(&other->buffer->lock);
	}
	return first;
}

static struct copy *lock_victim(struct victim_search *search)
{
	static _Thread_local uint64_t departures_seen[ARRAY_SIZE(evict_queues)];
	struct evict_queue *queue = search->queue;
	struct copy *victim, *passed_over = NULL;

	search->coming = false;
	light_lock(&queue->lock);
	victim = lock_best_idle(search, &passed_over);
	for (; passed_over; passed_over = passed_over->passed_over)
		minheap_add(&queue->copies, &passed_over->node);
	/* Another thread may have made room since this one's allocation failed. */
	search->departed |= queue->departures != departures_seen[queue - evict_queues];
	departures_seen[queue - evict_queues] = queue->departures;
	light_unlock(&queue->lock);
	return victim;
}

static int save(struct copy *copy)
{
	struct copy *host;
	int err;

	if (!copy->dev)
		return source_spill(copy);
	err = copy_get(copy->buffer, NULL, &host);
	if (!err)
		err = fetch(host);
	return is_no_room(err) ? source_spill(copy) : err;
}

static void note_failure(struct victim_search *search, struct copy *victim)
{
	note_staying(victim);
	if (has_wrapped_host(victim))
		search->wrapped_failed = true;
	else
		search->below = victim->dev || settings.spill_dir ? victim->buffer->size : 0;
}

int copy_vacate(struct copy *copy)
{
	struct cumoor_buffer *buffer = copy->buffer;
	int err = is_clean(copy) ? 0 : save(copy);

	assert_held(&buffer->lock);
	if (err)
		return err;
	if (copy->acquires) {
		evict_queue_unstrand(buffer);
		return -EBUSY;
	}
	fences_keep(&buffer->evicted, copy->written);
	for (size_t i = 0; i < copy->readers.count; i++)
		fences_keep(&buffer->evicted, copy->readers.fences[i]);
	copy->evicted = !copy->wrapped;
	if (copy->request)
		source_cancel(copy);
	return 0;
}

int copy_evict(struct copy *copy, struct copy *vacated)
{
	int err = copy_vacate(copy);

	if (err)
		return err;
	if (vacated && copy->ptr)
		copy_move_out(copy, vacated);
	copy_drop(copy);
	return 0;
}

static int victim_evict(struct victim_search *search, struct copy *victim)
{
	int err = copy_evict(victim, NULL);

	if (err == -EBUSY && victim->acquires)
		return 0;
	if (err)
		note_failure(search, victim);
	return err;
}

/* Whether @size would fit if every buffer were to leave. */
static bool could_fit(struct cumoor_device *dev, size_t size)
{
	uint64_t evictable = evict_queue_bytes(dev);
	struct cumoor_stats stats;
	struct account *account;

	if (account_get(dev, &account))
		return false;
	memory_stats(account->memory, &stats);
	evictable = max_u64(evictable, evict_queue_bytes(dev));
	return excess(stats.used_bytes, evictable) + size <=
	       stats.limit_bytes + (dev ? settings.overflow : 0);
}

static int evict(struct cumoor_device *dev, size_t size)
{
	struct victim_search search = {
		.queue = evict_queue_of(dev),
		.room = dev ? BUSY_NEEDS_ANY_MEMORY : BUSY_NEEDS_PINNED,
		.below = SIZE_MAX,
	};
	int err = 0;

	priority_take_if_due(dev);
	if (!could_fit(dev, size))
		return 0;
	search.number = ++searches;
	for (;;) {
		struct copy *victim = lock_victim(&search);

		if (victim) {
			err = victim_evict(&search, victim);
			buffer_unlock(victim->buffer);
			if (!err)
				return 1;
		} else if (search.departed) {
			return 1;
		} else if (search.coming) {
			sleep_ns(PATIENCE_NS);
		} else {
			return err;
		}
	}
}

const struct evictor buffer_evictor = { evict, allocation_end };

/* A copy whose file is being read, with its buffer locked; or NULL. */
static struct copy *lock_reading_copy(struct evict_queue *queue)
{
	struct copy *found = NULL;

	light_lock(&queue->lock);
	for (size_t i = 0; i < queue->copies.count && !found; i++) {
		struct copy *copy = container_of(queue->copies.nodes[i], struct copy, node);
		struct cumoor_buffer *buffer = copy->buffer;

		if (!light_trylock(&buffer->lock))
			continue;
		if (copy->request && !buffer->writer && !buffer->busy)
			found = copy;
		else
			light_unlock(&buffer->lock);
	}
	light_unlock(&queue->lock);
	return found;
}

/* A read that fails is tried again by whoever needs it. */
static bool finish_a_prefetch(void)
{
	for (int i = 0; i < MAX_DEVICES; i++) {
		struct copy *copy = lock_reading_copy(&evict_queues[i]);
		int err;

		if (!copy)
			continue;
		err = source_finish(copy);
		buffer_unlock(copy->buffer);
		return !err;
	}
	return false;
}

bool make_more_room(struct cumoor_device *dev, struct cumoor_buffer *buffer)
{
	struct error_text why;
	bool made;

	buffer_unlock(buffer);
	error_save(&why);
	made = finish_a_prefetch() || pressure_relieve(dev, buffer->size);
	error_restore(&why);
	buffer_lock(buffer);
	return made;
}
