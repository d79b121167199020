/* SPDX-License-Identifier: MIT */
/* Giving idle memory back to the system. */
#ifndef CUMOOR_POOL_RECLAIM_H
#define CUMOOR_POOL_RECLAIM_H

#include "pool/roster.h"

/* Ask the streams of all lanes but @except, which may be NULL, how far they are. */
void lanes_poll(struct account *account, const struct lane *except);

/* The same at a bounded cost, before the pool grows by @size: only lanes that are awake. */
void lanes_poll_recent(struct account *account, const struct lane *except, size_t size);

/* Now and then, give back an exact pool's idle regions: no request of their size may ever come. */
void pool_shed_before_growth(struct pool *pool, size_t size);

/* Collect what is pending, and take apart destroyed pools as far as is possible. */
void account_collect(struct account *account, struct lane *taker);

enum {
	RECLAIM_OVERFLOW = 1 << 0,   /* also every idle host page, and unused address space */
	RECLAIM_BUSY = 1 << 1,	     /* also what has not passed, which then goes when it has */
	RECLAIM_PAGES_ONLY = 1 << 2, /* no plain region */
};

/* Release idle memory whose fences have passed, until at most @keep is reserved. True if any. */
bool reclaim(struct account *account, uint64_t keep, unsigned int flags);

/* Waiting for the memory that was on its way back when the wait began. Starts zeroed. */
struct memory_wait {
	struct fence_set fences;
	uint64_t pause_ns;
	unsigned int rounds;
	bool waiting;
};

/*
 * Pause, with the account's lock let go, so that more may pass. False once nothing more is coming,
 * and the caller has had one more turn since. @keep and @flags are as the caller gives them to
 * reclaim().
 */
bool memory_wait(struct account *account, struct memory_wait *wait, uint64_t keep,
		 unsigned int flags);
void memory_wait_free(struct memory_wait *wait);

/* cumoor_trim(), with the account locked. This lets go of the lock while it waits. */
void account_trim(struct account *account, uint64_t keep);

#endif
