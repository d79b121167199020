/* SPDX-License-Identifier: MIT */
/* Memory that is on its way back: freed blocks that must wait, and addresses that pages left. */
#ifndef CUMOOR_POOL_PENDING_H
#define CUMOOR_POOL_PENDING_H

#include "pool/slow/attempt.h"

/* Stands for "up to the free" in the fence of a use on an attached stream. */
#define SEQ_UNTIL_FREE UINT64_MAX

enum suspension {
	RUNNING,
	LEAVING,
	BY_PROGRAM,
	FROM_OUTSIDE, /* with the whole process, which is not to notice */
};

/*
 * What a block must wait for beyond its own stream, or a retired address before it is unmapped. The
 * block's lock guards this while it is live, and the account's lock afterwards.
 */
struct claims {
	struct list link;
	struct block *block;
	struct fence_set fences;
	atomic_uint refs; /* requests that write to it; dropped with no lock */
	uint64_t trace_id;
	bool exposed; /* the layer is to hear of its free */
	enum suspension suspension;
	bool discarded; /* its contents, if it is suspended */
};

/* Whether the program has suspended the live, locked @block. */
static inline bool block_is_suspended(const struct block *block)
{
	return block->claims && block->claims->suspension == BY_PROGRAM;
}

#define fail_suspended(ptr) fail(-EBUSY, "the block at %p is suspended: resume it first", ptr)

/* The claims of a live, locked block, made if need be, with room for @more fences. */
int claims_get(struct block *block, size_t more, struct claims **claims);
void claims_free(struct claims *claims);

/* Take a block that was just made held, until its claims are met. */
void pending_add(struct account *account, struct claims *claims);

/* The bytes that must wait for a device fence before one is recorded with no need. */
uint64_t device_fence_worth(const struct account *account);

/* Ask about all that is waited for. Only with @may_fence_device is a device fence recorded. */
void pending_poll(struct account *account, bool may_fence_device);

/*
 * Return the pending blocks that are ready to their lanes, and unmap the addresses that are. A
 * block that waits only for the stream of @taker, which may be NULL, goes to that lane.
 */
void pending_collect(struct account *account, struct lane *taker);

/* Make the allocation's stream wait for pending blocks, up to its size. -ENOSPC if there were none.
 */
int pending_absorb(struct slow_alloc *alloc);

/* Add what pending blocks and retiring addresses wait for to @set. */
int pending_fences(const struct account *account, struct fence_set *set);

/* Whether a request still writes to a block that has been freed. */
bool pending_has_refs(const struct account *account);

/* Prepare for @count calls of retire(), which cannot fail; then free what was not used. */
int retirements_prepare(struct list *prepared, size_t count);
void retirements_free(struct list *prepared);

/* Unmap a held run of pages, or free a held plain region, once its fence has passed. */
void retire(struct list *prepared, struct block *block);

bool block_is_retiring(const struct account *account, const struct block *block);

/* Do so for those whose fences were last seen to have passed. */
void retired_collect(struct account *account);

#endif
