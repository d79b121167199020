/* SPDX-License-Identifier: MIT */
/* A block is a run of addresses. Its record lives on the host, in a list ordered by address. */
#ifndef CUMOOR_POOL_BLOCK_H
#define CUMOOR_POOL_BLOCK_H

#include <stdatomic.h>

#include "memory/addrmap.h"
#include "memory/tag.h"
#include "place/names.h"

#define MAX_BLOCK ((size_t)1 << 46)

#define POISON_BYTE 0xdb /* what CUMOOR_POISON writes over freed blocks */

enum block_state {
	BLOCK_FREE,
	BLOCK_LIVE,
	BLOCK_HELD,   /* in nobody's hands yet: pending, being mapped, or waiting to be unmapped */
	BLOCK_PARKED, /* free, but kept from use while a page under it is suspended */
	/*
	 * No addresses. It stands at each end of a region and wherever two heaps meet, so a heap
	 * never reads another's blocks. The left heap writes its prev, and the right its next.
	 */
	BLOCK_BORDER,
};

/* One cache line, guarded by the lock of its heap. Records are reused, but never freed. */
struct block {
	_Alignas(CACHE_LINE) uintptr_t addr;
	size_t size;
	struct block *prev, *next;
	struct heap *_Atomic heap;
	uint64_t state : 8;
	/* On the heap's timeline: the last work that may touch it on behalf of an earlier owner. */
	uint64_t seq : 56;
	union {
		struct { /* free, in a bin; or a border, in its arena's list */
			struct block *peer_prev, *peer_next;
		};
		struct { /* live */
			struct claims *claims;
			uint32_t tag : TAG_BITS;
			uint32_t place : PLACE_BITS;
			uint32_t slack : 32 - TAG_BITS -
				PLACE_BITS; /* size less what was asked for */
			uint32_t born;	    /* see block_clock */
		};
	};
};

static inline uintptr_t block_end(const struct block *block)
{
	return block->addr + block->size;
}

/*
 * A lookup reads the heap with no lock, to learn which lock to take, and then checks it again under
 * that. Release and acquire see to it that a heap which it finds is whole.
 */
static inline struct heap *block_heap(const struct block *block)
{
	return atomic_load_explicit(&block->heap, memory_order_acquire);
}

static inline void block_set_heap(struct block *block, struct heap *heap)
{
	atomic_store_explicit(&block->heap, heap, memory_order_release);
}

static inline void block_link_after(struct block *prev, struct block *block)
{
	block->prev = prev;
	block->next = prev->next;
	prev->next->prev = block;
	prev->next = block;
}

static inline void block_unlink(struct block *block)
{
	block->prev->next = block->next;
	block->next->prev = block->prev;
}

static inline void peers_push(struct block **head, struct block *block)
{
	block->peer_prev = NULL;
	block->peer_next = *head;
	if (*head)
		(*head)->peer_prev = block;
	*head = block;
}

static inline void peers_remove(struct block **head, struct block *block)
{
	if (block->peer_next)
		block->peer_next->peer_prev = block->peer_prev;
	if (block->peer_prev)
		block->peer_prev->peer_next = block->peer_next;
	else
		*head = block->peer_next;
}

/* Unused records. */
struct spares {
	struct block *first;
	size_t count;
};

static inline void spares_push(struct spares *spares, struct block *block)
{
	block->next = spares->first;
	spares->first = block;
	spares->count++;
}

static inline struct block *spares_pop(struct spares *spares)
{
	struct block *block = spares->first;

	spares->first = block->next;
	spares->count--;
	return block;
}

/* See that there are at least @count. */
int spares_stock(struct spares *spares, size_t count);
void spares_move(struct spares *to, struct spares *from, size_t count);

#endif
