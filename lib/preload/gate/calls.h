/* SPDX-License-Identifier: MIT */
/*
 * The calls that the layer does not answer, but that the gate must hold back: those that queue
 * work, look at device addresses, or take device memory. X() gets each exported name less its "cu",
 * which keeps cuda.h's macros off it. Their arguments must all be integers or pointers, or structs
 * that are passed as one.
 */
#ifndef CUMOOR_PRELOAD_GATE_CALLS_H
#define CUMOOR_PRELOAD_GATE_CALLS_H

/* clang-format off */

/* With its form for per-thread default streams; and for the last two, its first version too. */
#define PTSZ(X, name) X(name) X(name##_ptsz)
#define PTDS(X, name) X(name) X(name##_ptds)
#define V2_PTSZ(X, name) X(name) PTSZ(X, name##_v2)
#define V2_PTDS(X, name) X(name) PTDS(X, name##_v2)
#define V2(X, name) X(name) X(name##_v2)

#define LAUNCHING_CALLS(X) \
	PTSZ(X, LaunchKernel) PTSZ(X, LaunchKernelEx) PTSZ(X, LaunchCooperativeKernel) \
	PTSZ(X, LaunchHostFunc) PTSZ(X, StreamAddCallback) X(LaunchCooperativeKernelMultiDevice) \
	PTSZ(X, LaunchHostFunc_v2) X(Launch) X(LaunchGrid) X(LaunchGridAsync)

/* The first six have later versions, which the layer answers. */
#define OTHER_COPYING_CALLS(X) \
	X(MemcpyHtoD) X(MemcpyDtoH) X(MemcpyDtoD) \
	X(MemcpyHtoDAsync) X(MemcpyDtoHAsync) X(MemcpyDtoDAsync) \
	V2_PTDS(X, Memcpy2D) V2_PTDS(X, Memcpy2DUnaligned) V2_PTDS(X, Memcpy3D) \
	V2_PTSZ(X, Memcpy2DAsync) V2_PTSZ(X, Memcpy3DAsync) \
	V2_PTDS(X, MemcpyAtoA) V2_PTDS(X, MemcpyAtoD) V2_PTDS(X, MemcpyAtoH) \
	V2_PTDS(X, MemcpyDtoA) V2_PTDS(X, MemcpyHtoA) \
	V2_PTSZ(X, MemcpyAtoHAsync) V2_PTSZ(X, MemcpyHtoAAsync) \
	PTDS(X, MemcpyPeer) PTDS(X, Memcpy3DPeer) \
	PTSZ(X, MemcpyPeerAsync) PTSZ(X, Memcpy3DPeerAsync) \
	PTSZ(X, MemcpyBatchAsync) PTSZ(X, MemcpyBatchAsync_v2) \
	PTSZ(X, Memcpy3DBatchAsync) PTSZ(X, Memcpy3DBatchAsync_v2) \
	PTSZ(X, MemcpyWithAttributesAsync) PTSZ(X, Memcpy3DWithAttributesAsync) \
	PTSZ(X, MemBatchDecompressAsync)

#define FILLING_CALLS_OF(X, bits) \
	V2_PTDS(X, MemsetD##bits) V2_PTDS(X, MemsetD2D##bits) \
	PTSZ(X, MemsetD##bits##Async) PTSZ(X, MemsetD2D##bits##Async)
#define FILLING_CALLS(X) FILLING_CALLS_OF(X, 8) FILLING_CALLS_OF(X, 16) FILLING_CALLS_OF(X, 32)

#define ORDERING_CALLS(X) \
	PTSZ(X, StreamWaitValue32) PTSZ(X, StreamWaitValue32_v2) \
	PTSZ(X, StreamWaitValue64) PTSZ(X, StreamWaitValue64_v2) \
	PTSZ(X, StreamWriteValue32) PTSZ(X, StreamWriteValue32_v2) \
	PTSZ(X, StreamWriteValue64) PTSZ(X, StreamWriteValue64_v2) \
	PTSZ(X, StreamBatchMemOp) PTSZ(X, StreamBatchMemOp_v2) \
	PTSZ(X, StreamWaitEvent) X(CtxWaitEvent) X(GreenCtxWaitEvent) \
	PTSZ(X, SignalExternalSemaphoresAsync) PTSZ(X, WaitExternalSemaphoresAsync) \
	PTSZ(X, GraphicsMapResources) PTSZ(X, GraphicsUnmapResources)

#define MIGRATING_CALLS(X) \
	PTSZ(X, MemPrefetchAsync) PTSZ(X, MemPrefetchAsync_v2) PTSZ(X, MemPrefetchBatchAsync) \
	PTSZ(X, MemDiscardBatchAsync) PTSZ(X, MemDiscardAndPrefetchBatchAsync) \
	PTSZ(X, StreamAttachMemAsync) PTSZ(X, MemMapArrayAsync)

/* The driver may check the addresses that it is given, which must then have their pages. */
#define ADDRESSING_CALLS(X) \
	X(GraphAddMemcpyNode) X(GraphMemcpyNodeSetParams) X(GraphExecMemcpyNodeSetParams) \
	X(GraphAddMemsetNode) X(GraphMemsetNodeSetParams) X(GraphExecMemsetNodeSetParams) \
	X(GraphAddBatchMemOpNode) X(GraphBatchMemOpNodeSetParams) \
	X(GraphExecBatchMemOpNodeSetParams) X(GraphNodeSetParams) X(GraphExecNodeSetParams) \
	X(GraphAddChildGraphNode) X(GraphExecChildGraphNodeSetParams) X(GraphClone) \
	V2(X, GraphExecUpdate) V2(X, GraphInstantiate) X(GraphInstantiateWithFlags) \
	PTSZ(X, GraphInstantiateWithParams) X(StreamSetAttribute) X(StreamSetAttribute_ptsz) \
	X(TensorMapEncodeTiled) X(TensorMapEncodeIm2col) X(TensorMapEncodeIm2colWide) \
	X(TensorMapReplaceAddress) X(TexObjectCreate) V2(X, TexRefSetAddress) \
	V2(X, TexRefSetAddress2D) X(TexRefSetAddress2D_v3) \
	X(MemSetAccess) X(MemGetAccess) V2(X, MulticastBindAddr) V2(X, MulticastBindMem)

/* These would fail while another job fills the card. */
#define LOADING_CALLS(X) \
	X(ModuleLoad) X(ModuleLoadData) X(ModuleLoadDataEx) X(ModuleLoadFatBinary) \
	X(ModuleGetFunction) V2(X, ModuleGetGlobal) X(LibraryLoadData) X(LibraryLoadFromFile) \
	X(LibraryGetModule) X(LibraryGetGlobal) X(KernelGetFunction) X(FuncLoad) \
	X(LibraryGetManaged) X(LibraryGetUnifiedFunction) \
	X(CtxSetLimit) X(GreenCtxCreate) X(StreamCreate) X(StreamCreateWithPriority) \
	X(GreenCtxStreamCreate) X(EventCreate)

/* So would these, since the driver loads a kernel when it is first used. */
#define KERNEL_CALLS(X) \
	X(FuncGetAttribute) X(FuncSetAttribute) X(FuncSetCacheConfig) X(FuncGetParamInfo) \
	X(KernelGetAttribute) X(KernelSetAttribute) X(KernelSetCacheConfig) X(KernelGetParamInfo) \
	X(FuncGetParamCount) X(KernelGetParamCount) \
	X(OccupancyMaxActiveBlocksPerMultiprocessor) X(OccupancyMaxPotentialBlockSize) \
	X(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags) \
	X(OccupancyMaxPotentialBlockSizeWithFlags) X(OccupancyAvailableDynamicSMemPerBlock) \
	X(OccupancyMaxActiveClusters) X(OccupancyMaxPotentialClusterSize) \
	V2(X, GraphAddKernelNode) V2(X, GraphKernelNodeSetParams) \
	V2(X, GraphExecKernelNodeSetParams)

#define GATED_CALLS(X) \
	LAUNCHING_CALLS(X) OTHER_COPYING_CALLS(X) FILLING_CALLS(X) ORDERING_CALLS(X) \
	MIGRATING_CALLS(X) ADDRESSING_CALLS(X) LOADING_CALLS(X) KERNEL_CALLS(X)

/* The lists above have been checked against all the calls of this CUDA, and have some later ones. */
#define KNOWN_VERSION 13000

/* Of the other later ones, these go straight to the driver, and these need only be held back. */
#define HARMLESS_PREFIXES \
	"cuCoredump", "cuDevSm", "cuDeviceGet", "cuGraphExecGet", "cuGraphGet", "cuGraphNodeGet", \
	"cuStreamGet"
#define GATED_PREFIXES \
	"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset", "cuMemBatch", "cuStreamWaitValue", \
	"cuStreamWriteValue", "cuStreamBatchMemOp", "cuFuncGet", "cuKernelGet", "cuOccupancy"

/* clang-format on */

#endif
