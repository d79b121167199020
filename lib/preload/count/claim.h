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

/* Whether the pool had idle memory on @card, and has given it back. */
bool claim_from_pool(int card);

/* Make an allocating @call of the driver, and once more if the pool can make room for it. */
#define WITH_ROOM(card, call)                                                   \
	({                                                                      \
		CUresult made_ = (call);                                        \
                                                                                \
		if (made_ == CUDA_ERROR_OUT_OF_MEMORY && claim_from_pool(card)) \
			made_ = (call);                                         \
		claim_note(CUMOOR_CHARGE_DEVICE, made_);                        \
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
