/* SPDX-License-Identifier: MIT */
/* Setting room aside under the limit, asking the driver, and recording what it gave. */
#ifndef CUMOOR_PRELOAD_COUNT_CLAIM_H
#define CUMOOR_PRELOAD_COUNT_CLAIM_H

#include "preload/cards.h"
#include "preload/records.h"

/* What the driver takes for a cuMemAlloc. It packs small ones together, and rounds the rest. */
static inline uint64_t device_footprint(uint64_t size)
{
	return round_up(size, size > MIB ? 2 * MIB : 512);
}

/*
 * Idle memory in the driver's caches gives way. CUDA_ERROR_OUT_OF_MEMORY past a limit, and PASS if
 * the library cannot count it.
 */
CUresult claim_room(enum cumoor_charge_kind kind, int card, const char *tag, uint64_t bytes,
		    struct cumoor_charge **charge);

/* Returns the @result that the program is about to get, and puts a refusal in the job's record. */
CUresult claim_note(enum cumoor_charge_kind kind, CUresult result);

/* The same for CUDA_ERROR_OUT_OF_MEMORY. The first time, this prints the library's reason. */
CUresult claim_refuse(enum cumoor_charge_kind kind);

/* Set @bytes aside for a moment, which has the processes that share the limit make room. */
void claim_from_siblings(int card, uint64_t bytes);

/* Whether the pool had idle memory on @card, and has given it back. */
bool claim_from_pool(int card);

/* Whether other processes may have made room for @bytes on @card. They are not asked for 0. */
bool claim_from_neighbours(int card, uint64_t bytes);

/* They have not. The first time that there are any, this prints who they are. */
void claim_name_neighbours(int card, uint64_t bytes);

/* In place of a size that only the driver knows. */
#define SOME_BYTES 1

/* Make a @call of the driver that takes @bytes of @card, and again if room can be made for it. */
#define WITH_ROOM(card, bytes, call)                                                         \
	({                                                                                   \
		CUresult made_ = (call);                                                     \
                                                                                             \
		if (made_ == CUDA_ERROR_OUT_OF_MEMORY && claim_from_pool(card))              \
			made_ = (call);                                                      \
		if (made_ == CUDA_ERROR_OUT_OF_MEMORY && claim_from_neighbours(card, bytes)) \
			made_ = (call);                                                      \
		if (made_ == CUDA_ERROR_OUT_OF_MEMORY)                                       \
			claim_name_neighbours(card, bytes);                                  \
		claim_note(CUMOOR_CHARGE_DEVICE, made_);                                     \
	})

/* claim_from_pool() on the thread's card, unless the library may be holding its locks. */
bool claim_for_driver(void);

/*
 * For any other @call behind the gate, which may take memory for a module or for kernels' stacks.
 * Its first failure may have ruined a capture, so that is the one to report.
 */
#define WITH_FREED_ROOM(call)                                                            \
	({                                                                               \
		CUresult first_ = (call);                                                \
                                                                                         \
		if (first_ == CUDA_ERROR_OUT_OF_MEMORY && claim_for_driver() && !(call)) \
			first_ = CUDA_SUCCESS;                                           \
		first_;                                                                  \
	})

/* claim_room() for a new record, which goes with the thread's context. */
CUresult claim_begin(enum record_kind record_kind, enum cumoor_charge_kind kind, const char *tag,
		     uint64_t bytes, struct record **record);

/*
 * The driver has given its @result, which this returns. If that is success, the record has its
 * address, and stands for @used bytes that take up @reserved.
 */
CUresult claim_end(struct table *table, struct record *record, CUresult result, uint64_t used,
		   uint64_t reserved);

#endif
