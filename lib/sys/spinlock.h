/* SPDX-License-Identifier: MIT */
/*
 * A lock for the allocator's fast path: one atomic operation for each lock and unlock, where a
 * mutex takes two. Nobody wakes a waiter, so one that has spun for a while yields, then sleeps.
 */
#ifndef CUMOOR_SYS_SPINLOCK_H
#define CUMOOR_SYS_SPINLOCK_H

#include <stdatomic.h>

#include "sys/util.h"

struct spinlock {
	atomic_bool held;
};

void spin_lock_contended(struct spinlock *lock);

static inline void spin_lock(struct spinlock *lock)
{
	if (unlikely(atomic_exchange_explicit(&lock->held, true, memory_order_acquire)))
		spin_lock_contended(lock);
}

static inline bool spin_trylock(struct spinlock *lock)
{
	return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void spin_unlock(struct spinlock *lock)
{
	atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
