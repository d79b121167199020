/* SPDX-License-Identifier: MIT */
/*
 * A buffer has copies, knows which are current, and keeps their last write and readers as fences.
 *
 * Between threads, acquires exclude each other as readers and a writer do; between streams, fences
 * do. An acquired copy stays where it is.
 *
 * A buffer's lock guards all of it, and comes before every lock of the layers below. A thread that
 * has something slow to do, such as allocating or using a file, marks the buffer busy and unlocks
 * it meanwhile. Others can still read its ready copies; all else waits until it is no longer busy.
 */
#ifndef CUMOOR_BUFFER_BUFFER_H
#define CUMOOR_BUFFER_BUFFER_H

#include "buffer/light_mutex.h"
#include "gc/defer.h"
#include "gc/fence.h"
#include "sys/containers/minheap.h"

/* A buffer's memory on one device or, with no device, on the host. The record outlives it. */
struct copy {
	struct cumoor_buffer *buffer;
	struct cumoor_device *dev;
	struct copy *next;
	void *ptr;
	bool current;	 /* it has the contents, once `request` is done and `written` has passed */
	bool wrapped;	 /* the memory is the caller's, and stays */
	bool prefetched; /* and not acquired since */
	bool pageable;	 /* and not pinned */
	bool evicted;	 /* is why it has no memory */
	bool cold;	 /* it is one of a loop that does not fit; see evict_queue.h */
	uint8_t spared;	 /* so many more times it will not be made cold */
	unsigned int acquires;
	unsigned int fixed; /* so many times; see fix.h */
	struct fence written;
	struct fence_set readers;	/* since then */
	struct cumoor_request *request; /* a read from the buffer's source */
	_Atomic uint64_t used;		/* by its eviction queue's clock */
	uint64_t stranded_until;	/* a round of that queue */
	struct minheap_node node;
	struct copy *passed_over; /* under that queue's lock */
	_Atomic uint64_t stayed; /* the newest search when it could not be evicted; needs no lock */
};

/* What the thread that keeps a buffer busy may be waiting for. See evict.c. */
enum busy {
	NOT_BUSY,
	BUSY_WITH_IO,
	BUSY_NEEDS_PINNED,
	BUSY_NEEDS_ANY_MEMORY
};

struct cumoor_buffer {
	size_t size;
	struct copy *copies;
	struct acquire *acquires;
	struct source *source;	     /* if set, it has the contents */
	struct source *stale_source; /* it goes once the lock is dropped */
	struct fence_set evicted;    /* of the copies that left since the last write */
	uint64_t version;	     /* counts the changes of its contents */
	uint64_t run;		     /* the graph run that made all of its fences, or 0 */
	uint64_t next_use;	     /* the caller's time, or a graph run's step from 1; or 0 */
	uint64_t serial;	     /* never reused */
	unsigned int place;	     /* where it was created: finding one may wait for the disk */
	atomic_uint references;
	enum busy busy;
	unsigned int waiters; /* spares a release from touching `changes` */
	bool writer;	      /* its one acquire is for writing */
	bool constant;
	bool orphaned; /* the last reference went while it was acquired or busy */
	struct light_mutex lock;
	atomic_uint changes; /* its last acquire has ended, or it is no longer busy */
};

static inline void buffer_lock(struct cumoor_buffer *buffer)
{
	light_lock(&buffer->lock);
}

void buffer_unlock_and_tidy(struct cumoor_buffer *buffer);

/* An orphan that nobody has acquired ends here, and so does a stale source. */
static inline void buffer_unlock(struct cumoor_buffer *buffer)
{
	if (unlikely(buffer->orphaned || buffer->stale_source))
		buffer_unlock_and_tidy(buffer);
	else
		light_unlock(&buffer->lock);
}

/* Wait until an acquire may have ended, or the buffer may no longer be busy. */
static inline void buffer_wait(struct cumoor_buffer *buffer)
{
	buffer->waiters++;
	light_wait(&buffer->lock, &buffer->changes);
	buffer->waiters--;
}

static inline void buffer_wake(struct cumoor_buffer *buffer)
{
	assert_held(&buffer->lock);
	if (unlikely(buffer->waiters)) {
		buffer->changes++;
		futex_wake_all(&buffer->changes);
	}
}

static inline void buffer_wait_while_busy(struct cumoor_buffer *buffer)
{
	while (unlikely(buffer->busy))
		buffer_wait(buffer);
}

/* The caller's own callbacks, which might acquire the buffer, are muted until buffer_relock(). */
static inline void buffer_unlock_busy(struct cumoor_buffer *buffer, enum busy busy)
{
	invariant(!buffer->busy);
	buffer->busy = busy;
	light_unlock(&buffer->lock);
	callbacks_muted++;
}

static inline void buffer_relock(struct cumoor_buffer *buffer)
{
	callbacks_muted--;
	buffer_lock(buffer);
	buffer->busy = NOT_BUSY;
	buffer_wake(buffer);
}

/* The pool's bytes that it takes while it is acquired on @dev, and may give back afterwards. */
size_t buffer_needs_on(struct cumoor_buffer *buffer, const struct cumoor_device *dev);
uint64_t buffer_version(struct cumoor_buffer *buffer);

/* Say when it is needed next, or with 0 that nobody knows. What is due latest is evicted first. */
void buffer_expect(struct cumoor_buffer *buffer, uint64_t next_use);

/* Whether the source, or a copy other than @except, has the contents. */
bool contents_beside(const struct cumoor_buffer *buffer, const struct copy *except);

/* Leave it with no contents, unless it is acquired. This may unlock it meanwhile. */
void contents_discard(struct cumoor_buffer *buffer);

/* Free every copy but @except, which may be NULL, and forget the source. */
void contents_drop(struct cumoor_buffer *buffer, const struct copy *except);

#endif
