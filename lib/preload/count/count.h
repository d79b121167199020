/* SPDX-License-Identifier: MIT */
/* Counting what the driver allocates, and refusing it past a limit. */
#ifndef CUMOOR_PRELOAD_COUNT_COUNT_H
#define CUMOOR_PRELOAD_COUNT_COUNT_H

#include "preload/layer.h"

/* linear.c */
CUresult linear_alloc(CUdeviceptr *ptr, size_t size);
CUresult linear_alloc_pitched(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
			      unsigned int element);
CUresult linear_alloc_managed(CUdeviceptr *ptr, size_t size, unsigned int flags);
CUresult linear_free(CUdeviceptr ptr);
CUresult linear_free_on(CUdeviceptr ptr, CUstream s);

/* pinned.c */
CUresult pinned_alloc(void **ptr, size_t size, unsigned int flags);
CUresult pinned_free(void *ptr);
CUresult pinned_register(CUresult (*original)(void *ptr, size_t size, unsigned int flags),
			 void *ptr, size_t size, unsigned int flags);
CUresult pinned_unregister(void *ptr);

/* arrays.c */
CUresult array_create(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape);
CUresult array_create_3d(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape);
CUresult array_create_mipmapped(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
				unsigned int levels);
CUresult array_destroy(CUarray array);
CUresult array_destroy_mipmapped(CUmipmappedArray array);

/* mapped.c; the thread's calls to map or unmap this address succeed, and do nothing. */
extern _Thread_local CUdeviceptr mapped_only_shown;

CUresult mapped_create(CUmemGenericAllocationHandle *handle, size_t size,
		       const CUmemAllocationProp *prop, unsigned long long flags);
CUresult mapped_release(CUmemGenericAllocationHandle handle);
CUresult mapped_map(CUdeviceptr ptr, size_t size, size_t offset,
		    CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult mapped_unmap(CUdeviceptr ptr, size_t size);
CUresult mapped_retain(CUmemGenericAllocationHandle *handle, void *ptr);

/* ordered.c; a NULL @pool is the current one of the stream's card. */
CUresult ordered_alloc(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream s);

/* graphs.c */
CUresult graphs_admit(const CUmemPoolProps *where, size_t size);
CUresult graphs_admit_node(const CUgraphNodeParams *params);
CUresult graphs_upload(CUgraphExec graph, CUstream s);
CUresult graphs_launch(CUgraphExec graph, CUstream s);

/* caches.c; those with a @result return it. */
CUresult caches_destroy_pool(CUmemoryPool pool);
CUresult caches_recount(CUresult result);

/* The same, if there is anything that a wait may have made the driver give back. */
CUresult caches_after_wait(CUresult result);

#endif
