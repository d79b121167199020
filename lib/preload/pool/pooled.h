/* SPDX-License-Identifier: MIT */
/* CUMOOR_LAYER=pool: the driver's allocations, served from cumoor's pools. PASS leaves one to it.
 */
#ifndef CUMOOR_PRELOAD_POOL_POOLED_H
#define CUMOOR_PRELOAD_POOL_POOLED_H

#include "preload/cards.h"
#include "preload/records.h"

CUresult pooled_alloc(CUdeviceptr *ptr, size_t size);
CUresult pooled_alloc_on(CUdeviceptr *ptr, size_t size, struct place place, CUmemoryPool current,
			 CUstream s);
CUresult pooled_alloc_pinned(void **ptr, size_t size, unsigned int flags);

/* The record has been taken from its table. */
CUresult pooled_free(struct record *record);
CUresult pooled_free_on(struct record *record, CUstream s);

/* How much of the pool's idle memory the program has freed through the driver's calls. */
uint64_t pooled_idle_bytes(int card);

CUresult pooled_enable_peer(CUcontext owner, unsigned int flags);
CUresult pooled_set_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count);

/* Wait as cuMemFree() does in @context, with its errors, during a capture too. */
CUresult wait_as_free_does(CUcontext context);

#endif
