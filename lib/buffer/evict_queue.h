/* SPDX-License-Identifier: MIT */
/*
 * The copies that have memory on one device, or on the host, in the order of their eviction.
 *
 * A loop over more buffers than fit would find each gone, were the least recently used evicted. So
 * a copy that comes back after a longer absence than any resident has been idle is cold: it goes
 * before them, and most of the loop stays. One that comes back sooner than that displaces a stale
 * resident as usual. If it had been cold, that was a mistake, which is not repeated for a while.
 *
 * One that found no room elsewhere is stranded: it goes to the end, so that evictions do not come
 * across it again and again. That lasts until it is clean, or until the queue's next round, which
 * begins when as many copies have left as it holds.
 *
 * Other threads can fill the room that an allocation makes as fast as it makes it. One that has
 * been overtaken often gets priority: no new copy is allocated there until it has its answer.
 * Priority on a device comes before priority in pinned memory, as the waits do in evict.c.
 */
#ifndef CUMOOR_BUFFER_EVICT_QUEUE_H
#define CUMOOR_BUFFER_EVICT_QUEUE_H

#include "buffer/buffer.h"
#include "sys/settings.h"

#define WARM_KEY ((uint64_t)1 << 61)
#define EXPECTED_KEY ((uint64_t)1 << 62)
#define STRANDED_KEY ((uint64_t)1 << 63)
#define LATEST_USE (STRANDED_KEY - EXPECTED_KEY - 1)

struct evict_queue {
	_Alignas(CACHE_LINE) struct light_mutex lock; /* after a buffer's */
	struct minheap copies; /* a key may be less than evict_queue_key() has since become */
	uint64_t bytes, departures;
	size_t probe; /* where in the heap to look for a stale resident next */
	uint64_t round;
	uint64_t round_ends;	/* at so many departures; 0 while nothing is stranded */
	_Atomic uint64_t clock; /* of uses */
	atomic_uint reserved;	/* for the allocation that has priority */
};

extern struct evict_queue evict_queues[MAX_DEVICES + 1];

static inline struct evict_queue *evict_queue_of(const struct cumoor_device *dev)
{
	return &evict_queues[dev ? dev->index : MAX_DEVICES];
}

/* What eviction could free there. */
uint64_t evict_queue_bytes(const struct cumoor_device *dev);

void evict_queue_strand(struct copy *copy);

/* Relaxed is enough: the clock guards no data, and threads that race only blur the order. */
static inline uint64_t last_use(const struct copy *copy)
{
	return atomic_load_explicit(&copy->used, memory_order_relaxed);
}

static inline void evict_queue_touch(struct copy *copy)
{
	_Atomic uint64_t *clock = &evict_queue_of(copy->dev)->clock;
	uint64_t now = atomic_load_explicit(clock, memory_order_relaxed) + 1;

	assert_held(&copy->buffer->lock);
	atomic_store_explicit(&copy->used, now, memory_order_relaxed);
	atomic_store_explicit(clock, now, memory_order_relaxed);
}

/*
 * First what is never needed again; then the cold and the warm, each least recently used first;
 * then what is expected, latest first; then the stranded, by size; then the fixed.
 */
static inline uint64_t evict_queue_key(const struct copy *copy)
{
	uint64_t next_use = copy->buffer->next_use;

	assert_held(&copy->buffer->lock);
	assert_held(&evict_queue_of(copy->dev)->lock);
	if (copy->fixed)
		return UINT64_MAX;
	if (copy->stranded_until > evict_queue_of(copy->dev)->round)
		return STRANDED_KEY + copy->buffer->size;
	if (next_use)
		return next_use == CUMOOR_NEVER ? 0 : STRANDED_KEY - next_use;
	return (copy->cold && !copy->prefetched ? 0 : WARM_KEY) + last_use(copy);
}

int evict_queue_add(struct copy *copy);
void evict_queue_remove(struct copy *copy);

/* After evict_queue_key() may have fallen. */
void evict_queue_update(struct copy *copy);

/* After it has become fixed, or has ceased to be. */
void evict_queue_note_fixed(struct copy *copy);

/* For each acquire. */
static inline void evict_queue_use(struct copy *copy)
{
	bool cools = copy->cold && copy->prefetched;

	copy->prefetched = false;
	evict_queue_touch(copy);
	if (unlikely(cools))
		evict_queue_update(copy);
}

/* After the buffer's copies may have become clean. */
void evict_queue_unstrand(const struct cumoor_buffer *buffer);

/* Relaxed is enough: it guards no data, and a stale answer only lets one more copy in. */
static inline bool priority_is_taken(const struct cumoor_device *dev)
{
	return atomic_load_explicit(&evict_queue_of(dev)->reserved, memory_order_relaxed);
}

/* The rest may wait for another thread, so no buffer is locked. */

/* Before a copy's allocation, which must wait for a holder. Other allocations need not. */
void allocation_begin(const struct cumoor_device *dev);

/* Before each eviction for any allocation, and after the last. */
void priority_take_if_due(const struct cumoor_device *dev);
void allocation_end(const struct cumoor_device *dev);

#endif
