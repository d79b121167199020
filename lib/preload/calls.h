/* SPDX-License-Identifier: MIT */
/*
 * The calls that the layer answers, by their exported names: X(name, parameters, arguments,
 * answer). In an answer, `original` is the driver's function, and the result PASS leaves the call
 * to that. Those of before CUDA 3.2, whose sizes have 32 bits, are not here.
 */
#ifndef CUMOOR_PRELOAD_CALLS_H
#define CUMOOR_PRELOAD_CALLS_H

#include <cuda.h>

/* cuda.h makes each of these mean its latest version. */
#undef cuCtxDestroy
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuGetProcAddress
#undef cuGraphAddNode
#undef cuIpcOpenMemHandle
#undef cuMemHostRegister
#undef cuStreamBeginCapture

#define PASS ((CUresult)-1)

/* What stream 0 means differs between the two forms of a call, so answers never see it. */
#define LEGACY(s) ((s) ? (s) : CU_STREAM_LEGACY)
#define PER_THREAD(s) ((s) ? (s) : CU_STREAM_PER_THREAD)

struct CUgreenCtx_st; /* cuda.h has it from 12.4 */
struct nvml_memory;
struct nvml_memory_v2;

/* Memory that one call takes and another gives back. */
#define ALLOCATING_CALLS(X)                                                                        \
	X(cuMemAlloc_v2, (CUdeviceptr * ptr, size_t size), (ptr, size), linear_alloc(ptr, size))   \
	X(cuMemAllocPitch_v2,                                                                      \
	  (CUdeviceptr * ptr, size_t * pitch, size_t width, size_t height, unsigned int element),  \
	  (ptr, pitch, width, height, element),                                                    \
	  linear_alloc_pitched(ptr, pitch, width, height, element))                                \
	X(cuMemAllocManaged, (CUdeviceptr * ptr, size_t size, unsigned int flags),                 \
	  (ptr, size, flags), linear_alloc_managed(ptr, size, flags))                              \
	X(cuMemFree_v2, (CUdeviceptr ptr), (ptr), linear_free(ptr))                                \
	X(cuMemHostAlloc, (void **ptr, size_t size, unsigned int flags), (ptr, size, flags),       \
	  pinned_alloc(ptr, size, flags))                                                          \
	X(cuMemAllocHost_v2, (void **ptr, size_t size), (ptr, size), pinned_alloc(ptr, size, 0))   \
	X(cuMemFreeHost, (void *ptr), (ptr), pinned_free(ptr))                                     \
	X(cuMemHostRegister, (void *ptr, size_t size, unsigned int flags), (ptr, size, flags),     \
	  pinned_register(original, ptr, size, flags))                                             \
	X(cuMemHostRegister_v2, (void *ptr, size_t size, unsigned int flags), (ptr, size, flags),  \
	  pinned_register(original, ptr, size, flags))                                             \
	X(cuMemHostUnregister, (void *ptr), (ptr), pinned_unregister(ptr))                         \
	X(cuArrayCreate_v2, (CUarray * array, const CUDA_ARRAY_DESCRIPTOR *shape), (array, shape), \
	  array_create(array, shape))                                                              \
	X(cuArray3DCreate_v2, (CUarray * array, const CUDA_ARRAY3D_DESCRIPTOR *shape),             \
	  (array, shape), array_create_3d(array, shape))                                           \
	X(cuMipmappedArrayCreate,                                                                  \
	  (CUmipmappedArray * array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels),   \
	  (array, shape, levels), array_create_mipmapped(array, shape, levels))                    \
	X(cuArrayDestroy, (CUarray array), (array), array_destroy(array))                          \
	X(cuMipmappedArrayDestroy, (CUmipmappedArray array), (array),                              \
	  array_destroy_mipmapped(array))                                                          \
	X(cuMemCreate,                                                                             \
	  (CUmemGenericAllocationHandle * handle, size_t size, const CUmemAllocationProp *prop,    \
	   unsigned long long flags),                                                              \
	  (handle, size, prop, flags), mapped_create(handle, size, prop, flags))                   \
	X(cuMemRelease, (CUmemGenericAllocationHandle handle), (handle), mapped_release(handle))   \
	X(cuMemMap,                                                                                \
	  (CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,       \
	   unsigned long long flags),                                                              \
	  (ptr, size, offset, handle, flags), mapped_map(ptr, size, offset, handle, flags))        \
	X(cuMemUnmap, (CUdeviceptr ptr, size_t size), (ptr, size), mapped_unmap(ptr, size))        \
	X(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle * handle, void *ptr),         \
	  (handle, ptr), mapped_retain(handle, ptr))

/* Memory that the driver keeps in pools, or for graphs, and gives back when it sees fit. */
#define CACHING_CALLS(X)                                                                           \
	X(cuMemAllocAsync, (CUdeviceptr * ptr, size_t size, CUstream s), (ptr, size, s),           \
	  ordered_alloc(ptr, size, NULL, LEGACY(s)))                                               \
	X(cuMemAllocAsync_ptsz, (CUdeviceptr * ptr, size_t size, CUstream s), (ptr, size, s),      \
	  ordered_alloc(ptr, size, NULL, PER_THREAD(s)))                                           \
	X(cuMemAllocFromPoolAsync,                                                                 \
	  (CUdeviceptr * ptr, size_t size, CUmemoryPool pool, CUstream s), (ptr, size, pool, s),   \
	  pool ? ordered_alloc(ptr, size, pool, LEGACY(s)) : PASS)                                 \
	X(cuMemAllocFromPoolAsync_ptsz,                                                            \
	  (CUdeviceptr * ptr, size_t size, CUmemoryPool pool, CUstream s), (ptr, size, pool, s),   \
	  pool ? ordered_alloc(ptr, size, pool, PER_THREAD(s)) : PASS)                             \
	X(cuMemFreeAsync, (CUdeviceptr ptr, CUstream s), (ptr, s), linear_free_on(ptr, LEGACY(s))) \
	X(cuMemFreeAsync_ptsz, (CUdeviceptr ptr, CUstream s), (ptr, s),                            \
	  linear_free_on(ptr, PER_THREAD(s)))                                                      \
	X(cuMemPoolDestroy, (CUmemoryPool pool), (pool), caches_destroy_pool(pool))                \
	X(cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep), (pool, keep),                         \
	  caches_recount(original(pool, keep)))                                                    \
	X(cuDeviceGraphMemTrim, (CUdevice card), (card), caches_recount(original(card)))           \
	X(cuGraphAddMemAllocNode,                                                                  \
	  (CUgraphNode * node, CUgraph graph, const CUgraphNode *after, size_t count,              \
	   CUDA_MEM_ALLOC_NODE_PARAMS *params),                                                    \
	  (node, graph, after, count, params),                                                     \
	  params ? graphs_admit(&params->poolProps, params->bytesize) : PASS)                      \
	X(cuGraphAddNode,                                                                          \
	  (CUgraphNode * node, CUgraph graph, const CUgraphNode *after, size_t count,              \
	   CUgraphNodeParams *params),                                                             \
	  (node, graph, after, count, params), graphs_admit_node(params))                          \
	X(cuGraphAddNode_v2,                                                                       \
	  (CUgraphNode * node, CUgraph graph, const CUgraphNode *after, const void *edges,         \
	   size_t count, CUgraphNodeParams *params),                                               \
	  (node, graph, after, edges, count, params), graphs_admit_node(params))                   \
	X(cuGraphUpload, (CUgraphExec graph, CUstream s), (graph, s),                              \
	  graphs_upload(graph, LEGACY(s)))                                                         \
	X(cuGraphUpload_ptsz, (CUgraphExec graph, CUstream s), (graph, s),                         \
	  graphs_upload(graph, PER_THREAD(s)))                                                     \
	X(cuGraphLaunch, (CUgraphExec graph, CUstream s), (graph, s),                              \
	  graphs_launch(graph, LEGACY(s)))                                                         \
	X(cuGraphLaunch_ptsz, (CUgraphExec graph, CUstream s), (graph, s),                         \
	  graphs_launch(graph, PER_THREAD(s)))                                                     \
	X(cuCtxSynchronize, (void), (), caches_after_wait(original()))                             \
	X(cuCtxSynchronize_v2, (CUcontext context), (context),                                     \
	  caches_after_wait(original(context)))                                                    \
	X(cuStreamSynchronize, (CUstream s), (s), caches_after_wait(original(s)))                  \
	X(cuStreamSynchronize_ptsz, (CUstream s), (s), caches_after_wait(original(s)))             \
	X(cuEventSynchronize, (CUevent event), (event), caches_after_wait(original(event)))

/* Copies. */
#define COPYING_CALLS(X)                                                                           \
	X(cuMemcpy, (CUdeviceptr dst, CUdeviceptr src, size_t size), (dst, src, size),             \
	  copy(dst, src, size, EITHER_WAY, CU_STREAM_LEGACY))                                      \
	X(cuMemcpy_ptds, (CUdeviceptr dst, CUdeviceptr src, size_t size), (dst, src, size),        \
	  copy(dst, src, size, EITHER_WAY, CU_STREAM_PER_THREAD))                                  \
	X(cuMemcpyHtoD_v2, (CUdeviceptr dst, const void *src, size_t size), (dst, src, size),      \
	  copy(dst, (CUdeviceptr)src, size, INWARD, CU_STREAM_LEGACY))                             \
	X(cuMemcpyHtoD_v2_ptds, (CUdeviceptr dst, const void *src, size_t size), (dst, src, size), \
	  copy(dst, (CUdeviceptr)src, size, INWARD, CU_STREAM_PER_THREAD))                         \
	X(cuMemcpyDtoH_v2, (void *dst, CUdeviceptr src, size_t size), (dst, src, size),            \
	  copy((CUdeviceptr)dst, src, size, OUTWARD, CU_STREAM_LEGACY))                            \
	X(cuMemcpyDtoH_v2_ptds, (void *dst, CUdeviceptr src, size_t size), (dst, src, size),       \
	  copy((CUdeviceptr)dst, src, size, OUTWARD, CU_STREAM_PER_THREAD))                        \
	X(cuMemcpyDtoD_v2, (CUdeviceptr dst, CUdeviceptr src, size_t size), (dst, src, size),      \
	  copy(dst, src, size, NEITHER_WAY, CU_STREAM_LEGACY))                                     \
	X(cuMemcpyDtoD_v2_ptds, (CUdeviceptr dst, CUdeviceptr src, size_t size), (dst, src, size), \
	  copy(dst, src, size, NEITHER_WAY, CU_STREAM_PER_THREAD))                                 \
	X(cuMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s),              \
	  (dst, src, size, s), copy(dst, src, size, EITHER_WAY, LEGACY(s)))                        \
	X(cuMemcpyAsync_ptsz, (CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s),         \
	  (dst, src, size, s), copy(dst, src, size, EITHER_WAY, PER_THREAD(s)))                    \
	X(cuMemcpyHtoDAsync_v2, (CUdeviceptr dst, const void *src, size_t size, CUstream s),       \
	  (dst, src, size, s), copy(dst, (CUdeviceptr)src, size, INWARD, LEGACY(s)))               \
	X(cuMemcpyHtoDAsync_v2_ptsz, (CUdeviceptr dst, const void *src, size_t size, CUstream s),  \
	  (dst, src, size, s), copy(dst, (CUdeviceptr)src, size, INWARD, PER_THREAD(s)))           \
	X(cuMemcpyDtoHAsync_v2, (void *dst, CUdeviceptr src, size_t size, CUstream s),             \
	  (dst, src, size, s), copy((CUdeviceptr)dst, src, size, OUTWARD, LEGACY(s)))              \
	X(cuMemcpyDtoHAsync_v2_ptsz, (void *dst, CUdeviceptr src, size_t size, CUstream s),        \
	  (dst, src, size, s), copy((CUdeviceptr)dst, src, size, OUTWARD, PER_THREAD(s)))          \
	X(cuMemcpyDtoDAsync_v2, (CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s),       \
	  (dst, src, size, s), copy(dst, src, size, NEITHER_WAY, LEGACY(s)))                       \
	X(cuMemcpyDtoDAsync_v2_ptsz, (CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s),  \
	  (dst, src, size, s), copy(dst, src, size, NEITHER_WAY, PER_THREAD(s)))

/* Questions about memory, and sharing it. */
#define DESCRIBING_CALLS(X)                                                                       \
	X(cuMemGetInfo_v2, (size_t * available, size_t * total), (available, total),              \
	  limit_mem_info(available, total))                                                       \
	X(cuDeviceTotalMem_v2, (size_t * total, CUdevice card), (total, card),                    \
	  limit_total(total, card))                                                               \
	X(cuMemGetAddressRange_v2, (CUdeviceptr * start, size_t * size, CUdeviceptr ptr),         \
	  (start, size, ptr), attributes_range(start, size, ptr))                                 \
	X(cuPointerGetAttribute, (void *value, CUpointer_attribute which, CUdeviceptr ptr),       \
	  (value, which, ptr), attributes_get_one(value, which, ptr))                             \
	X(cuPointerGetAttributes,                                                                 \
	  (unsigned int count, CUpointer_attribute *which, void **values, CUdeviceptr ptr),       \
	  (count, which, values, ptr), attributes_get(count, which, values, ptr))                 \
	X(cuPointerSetAttribute, (const void *value, CUpointer_attribute which, CUdeviceptr ptr), \
	  (value, which, ptr), attributes_set(value, which, ptr))                                 \
	X(cuMemGetHandleForAddressRange,                                                          \
	  (void *handle, CUdeviceptr ptr, size_t size, CUmemRangeHandleType type,                 \
	   unsigned long long flags),                                                             \
	  (handle, ptr, size, type, flags), attributes_expose_range(ptr, size))                   \
	X(cuMemHostGetFlags, (unsigned int *flags, void *ptr), (flags, ptr),                      \
	  attributes_host_flags(flags, ptr))                                                      \
	X(cuIpcGetMemHandle, (CUipcMemHandle * handle, CUdeviceptr ptr), (handle, ptr),           \
	  ipc_get_handle(handle, ptr))                                                            \
	X(cuIpcOpenMemHandle, (CUdeviceptr * ptr, CUipcMemHandle handle, unsigned int flags),     \
	  (ptr, handle, flags), ipc_open(ptr, &handle, flags))                                    \
	X(cuIpcOpenMemHandle_v2, (CUdeviceptr * ptr, CUipcMemHandle handle, unsigned int flags),  \
	  (ptr, handle, flags), ipc_open(ptr, &handle, flags))                                    \
	X(cuIpcCloseMemHandle, (CUdeviceptr ptr), (ptr), ipc_close(ptr))                          \
	X(cuCtxEnablePeerAccess, (CUcontext owner, unsigned int flags), (owner, flags),           \
	  pooled_enable_peer(owner, flags))                                                       \
	X(cuMemPoolSetAccess, (CUmemoryPool pool, const CUmemAccessDesc *access, size_t count),   \
	  (pool, access, count), pooled_set_access(pool, access, count))

#define CREATE_CONTEXT(call) context_note_created(WITH_ROOM(card, SOME_BYTES, call), context)

/* Contexts, captures, and finding the calls. */
#define LIFETIME_CALLS(X)                                                                          \
	X(cuInit, (unsigned int flags), (flags), layer_note_init(original(flags)))                 \
	X(cuDevicePrimaryCtxRetain, (CUcontext * context, CUdevice card), (context, card),         \
	  card_note_retained(WITH_ROOM(card, SOME_BYTES, original(context, card)), card))          \
	X(cuCtxCreate_v2, (CUcontext * context, unsigned int flags, CUdevice card),                \
	  (context, flags, card), CREATE_CONTEXT(original(context, flags, card)))                  \
	X(cuCtxCreate_v3,                                                                          \
	  (CUcontext * context, void *affinities, int count, unsigned int flags, CUdevice card),   \
	  (context, affinities, count, flags, card),                                               \
	  CREATE_CONTEXT(original(context, affinities, count, flags, card)))                       \
	X(cuCtxCreate_v4, (CUcontext * context, void *options, unsigned int flags, CUdevice card), \
	  (context, options, flags, card),                                                         \
	  CREATE_CONTEXT(original(context, options, flags, card)))                                 \
	X(cuCtxDestroy, (CUcontext context), (context), context_destroy(original, context))        \
	X(cuDevicePrimaryCtxReset, (CUdevice card), (card), context_end_primary(original, card))   \
	X(cuDevicePrimaryCtxRelease, (CUdevice card), (card), context_end_primary(original, card)) \
	X(cuCtxDestroy_v2, (CUcontext context), (context), context_destroy(original, context))     \
	X(cuDevicePrimaryCtxReset_v2, (CUdevice card), (card),                                     \
	  context_end_primary(original, card))                                                     \
	X(cuDevicePrimaryCtxRelease_v2, (CUdevice card), (card),                                   \
	  context_end_primary(original, card))                                                     \
	X(cuCtxDetach, (CUcontext context), (context), context_detach(context))                    \
	X(cuCtxFromGreenCtx, (CUcontext * context, struct CUgreenCtx_st * green),                  \
	  (context, green), context_from_green(context, green))                                    \
	X(cuGreenCtxDestroy, (struct CUgreenCtx_st * green), (green),                              \
	  context_destroy_green(green))                                                            \
	X(cuStreamBeginCapture, (CUstream s), (s), BEGIN_CAPTURE(LEGACY(s), original(s)))          \
	X(cuStreamBeginCapture_ptsz, (CUstream s), (s), BEGIN_CAPTURE(PER_THREAD(s), original(s))) \
	X(cuStreamBeginCapture_v2, (CUstream s, CUstreamCaptureMode mode), (s, mode),              \
	  BEGIN_CAPTURE(LEGACY(s), original(s, mode)))                                             \
	X(cuStreamBeginCapture_v2_ptsz, (CUstream s, CUstreamCaptureMode mode), (s, mode),         \
	  BEGIN_CAPTURE(PER_THREAD(s), original(s, mode)))                                         \
	X(cuStreamBeginCaptureToGraph,                                                             \
	  (CUstream s, CUgraph graph, const CUgraphNode *after, const void *edges, size_t count,   \
	   CUstreamCaptureMode mode),                                                              \
	  (s, graph, after, edges, count, mode),                                                   \
	  BEGIN_CAPTURE(LEGACY(s), original(s, graph, after, edges, count, mode)))                 \
	X(cuStreamBeginCaptureToGraph_ptsz,                                                        \
	  (CUstream s, CUgraph graph, const CUgraphNode *after, const void *edges, size_t count,   \
	   CUstreamCaptureMode mode),                                                              \
	  (s, graph, after, edges, count, mode),                                                   \
	  BEGIN_CAPTURE(PER_THREAD(s), original(s, graph, after, edges, count, mode)))             \
	X(cuStreamEndCapture, (CUstream s, CUgraph * graph), (s, graph),                           \
	  capture_end(LEGACY(s), graph))                                                           \
	X(cuStreamEndCapture_ptsz, (CUstream s, CUgraph * graph), (s, graph),                      \
	  capture_end(PER_THREAD(s), graph))                                                       \
	X(cuStreamDestroy_v2, (CUstream s), (s), capture_destroy_stream(s))

#define LOOKUP_CALLS(X)                                                                         \
	X(cuGetProcAddress, (const char *name, void **function, int version, cuuint64_t flags), \
	  (name, function, version, flags),                                                     \
	  lookup_replace(original(name, function, version, flags), function))                   \
	X(cuGetProcAddress_v2,                                                                  \
	  (const char *name, void **function, int version, cuuint64_t flags,                    \
	   CUdriverProcAddressQueryResult *status),                                             \
	  (name, function, version, flags, status),                                             \
	  lookup_replace(original(name, function, version, flags, status), function))

/* NVML's results are numbers too, with 0 for success. */
#define NVML_CALLS(X)                                                                            \
	X(nvmlDeviceGetMemoryInfo, (void *device, struct nvml_memory *memory), (device, memory), \
	  limit_nvml(device, memory))                                                            \
	X(nvmlDeviceGetMemoryInfo_v2, (void *device, struct nvml_memory_v2 *memory),             \
	  (device, memory), limit_nvml_v2(device, memory))

#define MEMORY_CALLS(X)     \
	ALLOCATING_CALLS(X) \
	CACHING_CALLS(X)    \
	COPYING_CALLS(X)    \
	DESCRIBING_CALLS(X) \
	LIFETIME_CALLS(X)

#define DRIVER_CALLS(X) MEMORY_CALLS(X) LOOKUP_CALLS(X)

#endif
