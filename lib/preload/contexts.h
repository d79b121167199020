/* SPDX-License-Identifier: MIT */
/* The end of a context, which frees most of what was made in it. */
#ifndef CUMOOR_PRELOAD_CONTEXTS_H
#define CUMOOR_PRELOAD_CONTEXTS_H

#include <pthread.h>

#include "preload/layer.h"

/* Held to read while staging, whose pinned memory any card's context may have registered. */
extern pthread_rwlock_t primaries_lock;

/* After cuCtxCreate(), whose @result it returns. */
CUresult context_note_created(CUresult result, const CUcontext *context);

CUresult context_destroy(CUresult (*original)(CUcontext context), CUcontext context);
CUresult context_detach(CUcontext context);

CUresult context_from_green(CUcontext *context, struct CUgreenCtx_st *green);
CUresult context_destroy_green(struct CUgreenCtx_st *green);

/* The one that frees what is allocated in @context: for a green context, the primary one. */
CUcontext context_owner(CUcontext context);

/* Reset or release. */
CUresult context_end_primary(CUresult (*original)(CUdevice card), CUdevice card);

#endif
