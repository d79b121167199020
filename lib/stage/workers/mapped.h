/* SPDX-License-Identifier: MIT */
/* Filling a slot from the mapping of a cached file, which takes less CPU time than pread(). */
#ifndef CUMOOR_STAGE_WORKERS_MAPPED_H
#define CUMOOR_STAGE_WORKERS_MAPPED_H

#include "stage/workers/batch.h"

/*
 * What one page table maps, and the page cache's largest folio, where pages are 4 KiB. Workers
 * whose batches meet at multiples of this share neither.
 */
#define MAPPED_UNIT (2 * MIB)

/*
 * Fill the slot of a batch that reads cached data, and mark it as packed. False if that would not
 * pay, or did not work. Read the batch as usual then, which also finds any error.
 */
bool mapped_fill(struct batch *batch);

#endif
