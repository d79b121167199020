// SPDX-License-Identifier: MIT
/*
 * A copy whose buffer another thread has locked is waited for, unless that thread may itself be
 * waiting for the same kind of room. Room on a device may take pinned memory, but never the other
 * way round, so these waits form no cycle.
 */

#include "buffer/evict.h"

#include "buffer/copy.h"
#include "buffer/fetch.h"
#include "buffer/shelf.h"
#include "buffer/store.h"
#include "pool/account.h"

#define PAUSE_NS (50 * NS_PER_US)

struct search {
	struct shelf *shelf;
	enum want room;
	bool only_clean;
	bool coming; /* another thread has a copy in hand, and will let go of it */
};

static bool is_clean(const struct copy *copy)
{
	return !copy_is_ready(copy) || contents_beside(copy->buffer, copy);
}

static bool is_idle(const struct search *search, const struct copy *copy)
{
	return !copy->leases && !copy->buffer->writer && (!search->only_clean || is_clean(copy));
}

/* The first copy that can leave, with its buffer locked. The shelf is locked. */
static struct copy *first_idle(struct search *search, struct copy **passed_over)
{
	struct minheap *heap = &search->shelf->copies;

	while (heap->count) {
		struct copy *copy = container_of(minheap_first(heap), struct copy, shelved);
		bool locked = spin_trylock(&copy->buffer->lock);
		bool touched = locked && shelf_key(copy) > copy->shelved.key;

		if (touched) {
			minheap_rekey(heap, &copy->shelved, shelf_key(copy));
		} else if (locked && is_idle(search, copy)) {
			return copy;
		} else {
			search->coming |= !locked && copy->buffer->want < search->room;
			minheap_remove(heap, &copy->shelved);
			copy->passed_over = *passed_over;
			*passed_over = copy;
		}
		if (locked)
			spin_unlock(&copy->buffer->lock);
	}
	return NULL;
}

static struct copy *victim_lock(struct search *search)
{
	static _Thread_local uint64_t departures_seen[ARRAY_SIZE(shelves)];
	struct shelf *shelf = search->shelf;
	struct copy *victim, *passed_over = NULL;

	spin_lock(&shelf->lock);
	victim = first_idle(search, &passed_over);
	for (; passed_over; passed_over = passed_over->passed_over)
		minheap_add(&shelf->copies, &passed_over->shelved);
	/* Another thread may have made room since this one's allocation failed. */
	search->coming |= shelf->departures != departures_seen[shelf - shelves];
	departures_seen[shelf - shelves] = shelf->departures;
	spin_unlock(&shelf->lock);
	return victim;
}

static int save(struct copy *copy)
{
	struct copy *host;
	int err;

	if (!copy->dev)
		return store_spill(copy);
	err = copy_get(copy->buffer, NULL, &host);
	if (!err)
		err = fetch(host);
	return is_no_room(err) ? store_spill(copy) : err;
}

/* Unlocks its buffer. */
static int victim_evict(struct copy *victim)
{
	struct cumoor_buffer *buffer = victim->buffer;
	int err = is_clean(victim) ? 0 : save(victim);

	if (!err) {
		fences_keep(&buffer->former, victim->written);
		for (size_t i = 0; i < victim->readers.count; i++)
			fences_keep(&buffer->former, victim->readers.fences[i]);
		copy_drop(victim);
	}
	buffer_unlock(buffer);
	return err;
}

static bool could_ever_fit(struct cumoor_device *dev, size_t size)
{
	struct account *account;
	uint64_t limit;

	if (account_get(dev, &account))
		return false;
	pthread_mutex_lock(&account->lock);
	limit = account->limit;
	pthread_mutex_unlock(&account->lock);
	return size <= limit;
}

int evict(struct cumoor_device *dev, size_t size)
{
	struct search search = { .shelf = shelf_of(dev),
				 .room = dev ? WANT_ANYTHING : WANT_PINNED };
	struct copy *victim;
	int err = 0;

	if (!could_ever_fit(dev, size))
		return 0;
	victim = victim_lock(&search);
	if (victim) {
		err = victim_evict(victim);
		search.only_clean = true;
		victim = err ? victim_lock(&search) : NULL;
		if (!err || (victim && !victim_evict(victim)))
			return 1;
	}
	if (search.coming)
		sleep_ns(PAUSE_NS);
	return search.coming ? 1 : err;
}
