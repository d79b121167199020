/* SPDX-License-Identifier: MIT */
/*
 * An account is all the pools that share one struct memory: a device's, or the pinned pools.
 *
 *   account -> pools -> arenas (small, large, overflow) -> regions -> blocks
 *                    -> lanes, one for each stream -> a heap in each arena
 *
 * Every block of an arena is in one lane's heap or, if it is unmapped, in the arena's own. A free
 * block in a lane is ready for that lane's stream at once, and for any other when its seq passes.
 * That is a fence of the stream or, once the stream has had a cached free, a device fence. The
 * latter have the higher numbers and are the later, so blocks that merge keep the larger seq.
 *
 * There are three levels of locking:
 *
 *   one lane     its timeline's spinlock, which is all that a warm alloc or free takes
 *   the account  account_lock(), a mutex, for everything else. Its holder may call the driver.
 *   all lanes    lanes_lock_all(), inside the account's lock, to move blocks between heaps. These
 *                are spinlocks, so their holder must not call the driver.
 *
 * Lock order: a device's account, the pinned account, the device's set of timelines (struct gc), a
 * timeline's turn, a roster, timelines, an arena's regions. Only lanes_lock_all() holds two
 * timelines. Pools and lanes are reused but never freed, so a stale pointer to a heap is safe.
 */
#ifndef CUMOOR_POOL_ACCOUNT_H
#define CUMOOR_POOL_ACCOUNT_H

#include "gc/device_fence.h"
#include "gc/fence.h"
#include "memory/memory.h"
#include "pool/heap.h"
#include "sys/lock.h"

/* Less than this would hold a large page for too little. From here on, blocks fill its gaps. */
#define SMALL_REQUEST (256 * KIB)

enum arena_kind {
	ARENA_SMALL,
	ARENA_LARGE,
	ARENA_OVERFLOW,
	ARENAS
};

struct arena {
	struct pool *pool;
	enum arena_kind kind;
	struct list regions;
	struct block *borders; /* all but each region's last */
	struct heap vacant;
	struct spinlock regions_lock; /* to change them, or to read them without the account's */
};

struct lane {
	_Alignas(CACHE_LINE) struct pool *pool;
	struct lane *next; /* of its timeline */
	size_t used;
	size_t ceiling; /* used may rise to this without a new peak; the ceilings sum to the peak */
	unsigned int
		binding; /* of the timeline, when its oldest live block was allocated or before */
	uint64_t allocations, frees;
	struct heap heaps[ARENAS];
	struct timeline *timeline;
	_Atomic uint64_t
		keeper;	  /* 0, or the only stream that may have its memory: see lane_keep() */
	struct list link; /* in its pool */
};

enum pool_state {
	POOL_OPEN,
	POOL_CLOSING,  /* destroyed, but its stream is not there yet */
	POOL_DRAINING, /* memory goes back as it becomes idle */
	POOL_UNUSED,
};

struct pool {
	struct account *account;
	struct list link;
	struct list lanes;
	enum pool_state state;
	struct cumoor_pool *_Atomic handle; /* what callers know it by; NULL unless it is open */
	uint16_t openings;
	bool plain, fixed, mixed, exact;
	bool inherited;	      /* a pinned pool that forked children share */
	atomic_bool captured; /* a graph may use any of its memory, free or not */
	int node;	      /* of a pinned pool, else -1 */
	size_t large_request; /* the least that comes from the large arena */
	size_t regions;
	size_t allowance; /* how far an exact pool grows before it gives back its idle regions */
	struct fence closed;
	/* Manual. For a sub-pool it passes with `closed`; a pinned pool's only lane is on it. */
	struct timeline *lifetime;
	struct arena arenas[ARENAS];
};

/*
 * A pool's record is used again after it is destroyed. Its handle is its address plus its count of
 * openings, so that an old handle does not name the new pool.
 */
#define POOL_ALIGN ((size_t)UINT16_MAX + 1)

/* The open pool that @handle names, or NULL. Relaxed: whoever has a handle got it after its store.
 */
static always_inline struct pool *pool_of(struct cumoor_pool *handle)
{
	struct pool *pool = (struct pool *)round_down((uintptr_t)handle, POOL_ALIGN);

	return pool && atomic_load_explicit(&pool->handle, memory_order_relaxed) == handle ? pool
											   : NULL;
}

/* The error for a @handle that names none. */
int fail_no_pool(const struct cumoor_pool *handle);

/* The timelines that have lanes, as pool/roster.h divides them. */
struct roster {
	struct spinlock lock;
	struct list awake;  /* the longest awake first */
	struct list asleep; /* those whose ceilings have slack first */
	size_t awake_count;
	size_t turn; /* see lanes_lock_and_wake_next() */
	uint64_t asleep_used;
};

struct absence;

/* The pages that are suspended, or on their way; see pool/absent/absence.h. */
struct absent {
	size_t pages;
	uint64_t bytes, host_bytes, disk_bytes; /* of those that have left */
	atomic_bool ever_by_program;
	void (*destroy)(struct absence *absence); /* the suspend layer's */
};

struct account {
	struct cumoor_device *dev; /* NULL for pinned memory */
	struct gc *gc;
	struct memory *memory;
	struct pool *main;

	/* The warm path reads those, so what the slow path writes starts a new line. */
	_Alignas(CACHE_LINE) struct list pools;
	struct timeline **timelines; /* of all lanes, each once */
	size_t timeline_count, timeline_room;
	struct roster roster;
	struct spares spares;

	uint64_t pending_bytes, failures, pages_moved;
	uint64_t kept; /* reserved on purpose, so that no other process gets it */

	/* The statistics and pool/spare.h each lower the ceilings, and keep the other's peak here.
	 */
	uint64_t earlier_peak, recent_peak;

	struct list pending; /* struct claims: freed blocks that wait */
	struct list
		retiring; /* struct claims: addresses whose pages have moved or are to go back */
	struct absent absent;
	struct list captures;
	struct timeline *idle_branches; /* manual timelines for captures */
	bool (*pressure)(size_t size, void *data);
	void *pressure_data;

	uint64_t last_thread; /* see account_contended() */
	uint64_t window_ns;
	unsigned int handovers;
};

/* Left on the card while idle pages will do, since NCCL and cuBLAS allocate for themselves. */
static inline uint64_t account_headroom(const struct account *account)
{
	return min_u64(GIB, account->dev->info.memory_bytes / 8);
}

/* The account of @dev, or of pinned memory if that is NULL. Checks for fork and exit. */
int account_get(struct cumoor_device *dev, struct account **account);

/* NULL until pinned memory is first asked for. A device has its own in dev->account. */
extern struct account *_Atomic pinned_account;

/* NULL if only other allocators have used @memory. */
static inline struct account *account_over(const struct memory *memory)
{
	return memory->dev ? memory->dev->account : pinned_account;
}

static inline void account_lock(const struct account *account)
{
	mutex_lock(&account->memory->lock);
}

static inline void account_unlock(const struct account *account)
{
	mutex_unlock(&account->memory->lock);
}

#define assert_account_locked(account) assert_held(&(account)->memory->lock)

/*
 * Whether threads are taking turns in the slow path at a rate that means they keep taking the same
 * thing from each other. Each should then get its own.
 */
bool account_contended(struct account *account);

int pool_open(struct account *account, unsigned int flags, int node, struct pool **pool);

/* Find or make the lane of @pool for @timeline. */
int lane_get(struct pool *pool, struct timeline *timeline, struct lane **lane);

/*
 * Say that a graph may use the lane's memory, even once that is free. Only a replay's own stream is
 * ordered with it, so a mixed pool then keeps the memory for the lane's stream, until it is
 * destroyed.
 */
void lane_keep(struct lane *lane);

/* The lane of @pool for @timeline, or NULL. The list changes only under the locks of both. */
static always_inline struct lane *lane_find(const struct pool *pool,
					    const struct timeline *timeline)
{
	struct lane *lane = timeline->lanes;

	invariant(lock_is_mine(&timeline->lock) || lock_is_mine(&pool->account->memory->lock));
	while (lane && unlikely(lane->pool != pool))
		lane = lane->next;
	return lane;
}

/* A device fence for the lanes of @timeline, which from now on take no others. */
static always_inline uint64_t lanes_device_seq(struct timeline *timeline)
{
	assert_held(&timeline->lock);
	return timeline->device_seq = device_fence(timeline->gc).seq;
}

/* The seq for a block that becomes free in a lane of @timeline, at its fence @seq. */
static always_inline uint64_t lanes_seq(struct timeline *timeline, uint64_t seq)
{
	if (likely(!timeline->device_seq) || !seq || seq_is_device(seq))
		return seq;
	return lanes_device_seq(timeline);
}

/* What must pass before the block leaves its lane's stream. */
static inline struct fence block_fence(const struct block *block)
{
	struct timeline *timeline = block_heap(block)->timeline;

	return (struct fence){ seq_is_device(block->seq) ? timeline->gc->all : timeline,
			       block->seq };
}

static inline struct pool *block_pool(const struct block *block)
{
	return block_heap(block)->arena->pool;
}

/* The keeper that is the stream with @key, which is 0 for the legacy stream. */
static inline uint64_t keeper_of(uint64_t key)
{
	return key + 1;
}

static inline bool lane_may_lend(const struct lane *lane, const struct lane *to)
{
	return !lane->keeper || lane->keeper == to->keeper;
}

static always_inline enum arena_kind arena_for(const struct pool *pool, size_t size)
{
	return size >= pool->large_request ? ARENA_LARGE : ARENA_SMALL;
}

/* Of the arena's new regions. */
size_t arena_page_size(const struct arena *arena);

/* Visit every lane of an account. A `break` leaves only the current pool. */
#define account_for_each_lane(pool, lane, account)   \
	list_for_each(pool, &(account)->pools, link) \
		list_for_each(lane, &(pool)->lanes, link)

#endif
