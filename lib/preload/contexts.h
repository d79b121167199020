/* SPDX-License-Identifier: MIT */
/* The end of a context, which frees most of what was made in it. */
#ifndef CUMOOR_PRELOAD_CONTEXTS_H
#define CUMOOR_PRELOAD_CONTEXTS_H

#include <pthread.h>

#include "preload/layer.h"

/* Held to read while staging, whose pinned memory any card's context may have registered. */
extern pthread_rwlock_t primaries_lock;

CUresult context_destroy(CUresult (*original)(CUcontext context), CUcontext context);

/* Reset or release. */
CUresult context_end_primary(CUresult (*original)(CUdevice card), CUdevice card);

#endif
