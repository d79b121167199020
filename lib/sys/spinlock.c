// SPDX-License-Identifier: MIT
#include "sys/spinlock.h"

#include <sched.h>

#define SPINS 200
#define YIELDS 50

static void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

void spin_lock_contended(struct spinlock *lock)
{
	for (uint64_t tries = 0;; tries++) {
		if (!atomic_load_explicit(&lock->held, memory_order_relaxed) &&
		    !atomic_exchange_explicit(&lock->held, true, memory_order_acquire))
			return;
		if (tries < SPINS)
			cpu_relax();
		else if (tries < SPINS + YIELDS)
			sched_yield();
		else
			sleep_ns(20 * NS_PER_US);
	}
}
