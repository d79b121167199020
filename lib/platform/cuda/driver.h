/* SPDX-License-Identifier: MIT */
/* The driver's functions that the cuda platform calls, found at run time. */
#ifndef CUMOOR_PLATFORM_CUDA_DRIVER_H
#define CUMOOR_PLATFORM_CUDA_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>

/* Each function with the version of its signature, so that newer headers change nothing. */
#define DRIVER_FUNCTIONS(X)                         \
	X(cuInit, 2000)                             \
	X(cuGetErrorString, 6000)                   \
	X(cuDeviceGet, 2000)                        \
	X(cuDeviceGetCount, 2000)                   \
	X(cuDeviceGetName, 2000)                    \
	X(cuDeviceGetPCIBusId, 4010)                \
	X(cuDeviceGetUuid, 11040)                   \
	X(cuDeviceGetAttribute, 2000)               \
	X(cuDeviceTotalMem, 3020)                   \
	X(cuDevicePrimaryCtxRetain, 7000)           \
	X(cuDevicePrimaryCtxRelease, 11000)         \
	X(cuCtxGetCurrent, 4000)                    \
	X(cuCtxPushCurrent, 4000)                   \
	X(cuCtxPopCurrent, 4000)                    \
	X(cuCtxSynchronize, 2000)                   \
	X(cuCtxGetStreamPriorityRange, 5050)        \
	X(cuCtxEnablePeerAccess, 4000)              \
	X(cuThreadExchangeStreamCaptureMode, 10010) \
	X(cuMemGetInfo, 3020)                       \
	X(cuMemAlloc, 3020)                         \
	X(cuMemFree, 3020)                          \
	X(cuMemHostRegister, 6050)                  \
	X(cuMemHostUnregister, 4000)                \
	X(cuPointerGetAttributes, 7000)             \
	X(cuMemGetAllocationGranularity, 10020)     \
	X(cuMemAddressReserve, 10020)               \
	X(cuMemAddressFree, 10020)                  \
	X(cuMemCreate, 10020)                       \
	X(cuMemRelease, 10020)                      \
	X(cuMemMap, 10020)                          \
	X(cuMemSetAccess, 10020)                    \
	X(cuMemUnmap, 10020)                        \
	X(cuMemExportToShareableHandle, 10020)      \
	X(cuMemImportFromShareableHandle, 10020)    \
	X(cuStreamCreateWithPriority, 5050)         \
	X(cuStreamDestroy, 4000)                    \
	X(cuStreamGetId, 12000)                     \
	X(cuStreamIsCapturing, 10000)               \
	X(cuStreamGetCaptureInfo, 11030)            \
	X(cuStreamQuery, 2000)                      \
	X(cuStreamSynchronize, 2000)                \
	X(cuStreamWaitEvent, 3020)                  \
	X(cuStreamBeginCapture, 10010)              \
	X(cuStreamEndCapture, 10000)                \
	X(cuLaunchHostFunc, 10000)                  \
	X(cuEventCreate, 2000)                      \
	X(cuEventRecord, 2000)                      \
	X(cuEventQuery, 2000)                       \
	X(cuEventSynchronize, 2000)                 \
	X(cuEventElapsedTime, 2000)                 \
	X(cuMemcpyAsync, 4000)                      \
	X(cuMemcpyPeerAsync, 4000)                  \
	X(cuMemsetD8Async, 3020)                    \
	X(cuModuleLoadData, 2000)                   \
	X(cuModuleGetFunction, 2000)                \
	X(cuLaunchKernel, 4000)                     \
	X(cuGraphInstantiateWithFlags, 11040)       \
	X(cuGraphLaunch, 10000)                     \
	X(cuGraphDestroy, 10000)                    \
	X(cuGraphExecDestroy, 10000)

struct driver {
#define DECLARE(name, version) PFN_##name##_v##version name;
	DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
	CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event); /* NULL before CUDA 12.5 */
};

extern struct driver driver;

int driver_load(void);

/* The negative errno for @result; also sets platform_cause. */
int driver_errno(CUresult result);

static inline int driver_check(CUresult result)
{
	return result == CUDA_SUCCESS ? 0 : driver_errno(result);
}

#endif
