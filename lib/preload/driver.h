/* SPDX-License-Identifier: MIT */
/* The functions of libcuda and NVML, which the program has loaded; the layer never loads them. */
#ifndef CUMOOR_PRELOAD_DRIVER_H
#define CUMOOR_PRELOAD_DRIVER_H

#include <link.h>
#include <stdbool.h>

#include "preload/calls.h"
#include "preload/gate/calls.h"

#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
#endif

/* Those that the layer calls, but does not answer. */
#define DRIVER_HELPERS(X)                 \
	X(cuCtxGetCurrent)                \
	X(cuCtxGetDevice)                 \
	X(cuCtxGetFlags)                  \
	X(cuCtxPopCurrent_v2)             \
	X(cuCtxPushCurrent_v2)            \
	X(cuCtxRecordEvent)               \
	X(cuCtxSetFlags)                  \
	X(cuDeviceGet)                    \
	X(cuDeviceGetAttribute)           \
	X(cuDeviceGetByPCIBusId)          \
	X(cuDeviceGetName)                \
	X(cuDeviceGetPCIBusId)            \
	X(cuDeviceGetUuid_v2)             \
	X(cuDeviceGetDefaultMemPool)      \
	X(cuDeviceGetGraphMemAttribute)   \
	X(cuDeviceGetMemPool)             \
	X(cuDevicePrimaryCtxGetState)     \
	X(cuEventCreate)                  \
	X(cuEventDestroy_v2)              \
	X(cuEventQuery)                   \
	X(cuEventRecord)                  \
	X(cuMemAddressFree)               \
	X(cuMemAddressReserve)            \
	X(cuMemExportToShareableHandle)   \
	X(cuMemImportFromShareableHandle) \
	X(cuMemPoolGetAttribute)          \
	X(cuMemSetAccess)                 \
	X(cuMemcpyPeerAsync)              \
	X(cuStreamGetCtx)                 \
	X(cuStreamIsCapturing)            \
	X(cuThreadExchangeStreamCaptureMode)

/* A pointer is NULL where the library lacks that function. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE_CALL(name, parameters, arguments, answer) CUresult(*name) parameters;
#define DECLARE_HELPER(name) __typeof__(name) *(name);
#define DECLARE_GATED(name) void *gated_##name;

struct driver {
	DRIVER_CALLS(DECLARE_CALL)
	DRIVER_HELPERS(DECLARE_HELPER)
	GATED_CALLS(DECLARE_GATED)
};

struct nvml {
	NVML_CALLS(DECLARE_CALL)
	CUresult (*nvmlDeviceGetPciInfo_v3)(void *device, void *info);
	CUresult (*nvmlDeviceGetUUID)(void *device, char *text, unsigned int size);
};

/* Constant once the function below has returned true. */
extern struct driver driver;
extern struct nvml nvml;

bool driver_find(void);
bool nvml_find(void);

/* libcuda, and whether @code lies in it, once that is found. */
const struct link_map *driver_object(void);
bool driver_contains(const void *code);

/* Its own function, where `driver` may have another library's. This leaves no dlerror(). */
void *driver_own(const char *name);

/* Make @call in @context, and leave the thread's as it was. */
#define IN_CONTEXT(context, call)                                   \
	({                                                          \
		CUcontext popped_;                                  \
		CUresult in_ = driver.cuCtxPushCurrent_v2(context); \
                                                                    \
		if (!in_) {                                         \
			in_ = (call);                               \
			driver.cuCtxPopCurrent_v2(&popped_);        \
		}                                                   \
		in_;                                                \
	})

/* For a @call that the program did not make, and that must not ruin its captures. */
#define RELAXED(call)                                                       \
	({                                                                  \
		CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED; \
		CUresult relaxed_;                                          \
                                                                            \
		driver.cuThreadExchangeStreamCaptureMode(&mode_);           \
		relaxed_ = (call);                                          \
		driver.cuThreadExchangeStreamCaptureMode(&mode_);           \
		relaxed_;                                                   \
	})

#endif
