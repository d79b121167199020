// SPDX-License-Identifier: MIT
/* cuGetProcAddress(), which picks among the versions of a call. */

#include "driver.h"
#include "future.h"

/* clang-format off */
#define CALL(symbol, since) { #symbol, since, symbol, symbol }
#define STREAMED(symbol, since, suffix) { #symbol, since, symbol, symbol##suffix }
/* clang-format on */

/* A later version of a call comes after an earlier one. */
static const struct {
	const char *symbol;
	int since;
	void *legacy, *per_thread;
} calls[] = {
	CALL(cuArray3DCreate_v2, 3020),
	CALL(cuArrayCreate_v2, 3020),
	CALL(cuArrayDestroy, 2000),
	CALL(cuCtxCreate_v2, 3020),
	CALL(cuCtxDestroy_v2, 4000),
	CALL(cuCtxEnablePeerAccess, 4000),
	CALL(cuCtxGetCurrent, 4000),
	CALL(cuCtxGetDevice, 2000),
	CALL(cuCtxGetFlags, 7000),
	CALL(cuCtxGetId, 12000),
	CALL(cuCtxGetStreamPriorityRange, 5050),
	CALL(cuCtxPopCurrent_v2, 4000),
	CALL(cuCtxPushCurrent_v2, 4000),
	CALL(cuCtxRecordEvent, 12050),
	CALL(cuCtxSetCurrent, 4000),
	CALL(cuCtxSetFlags, 12010),
	CALL(cuCtxSynchronize, 2000),
	CALL(cuDeviceGet, 2000),
	CALL(cuDeviceGetAttribute, 2000),
	CALL(cuDeviceGetByPCIBusId, 4010),
	CALL(cuDeviceGetCount, 2000),
	CALL(cuDeviceGetDefaultMemPool, 11020),
	CALL(cuDeviceGetGraphMemAttribute, 11040),
	CALL(cuDeviceGetMemPool, 11020),
	CALL(cuDeviceGetName, 2000),
	CALL(cuDeviceGetPCIBusId, 4010),
	CALL(cuDeviceGetUuid_v2, 11040),
	CALL(cuDeviceGraphMemTrim, 11040),
	CALL(cuDevicePrimaryCtxGetState, 7000),
	CALL(cuDevicePrimaryCtxRelease_v2, 11000),
	CALL(cuDevicePrimaryCtxReset_v2, 11000),
	CALL(cuDevicePrimaryCtxRetain, 7000),
	CALL(cuDeviceSetMemPool, 11020),
	CALL(cuDeviceTotalMem_v2, 3020),
	CALL(cuDriverGetVersion, 2020),
	CALL(cuEventCreate, 2000),
	CALL(cuEventDestroy_v2, 4000),
	CALL(cuEventElapsedTime, 2000),
	CALL(cuEventQuery, 2000),
	CALL(cuEventRecord, 2000),
	CALL(cuEventSynchronize, 2000),
	CALL(cuGetErrorString, 6000),
	CALL(cuGetExportTable, 3000),
	CALL(cuGetProcAddress, 11030),
	CALL(cuGetProcAddress_v2, 12000),
	CALL(cuGraphAddMemAllocNode, 11040),
	CALL(cuGraphAddNode, 12020),
	CALL(cuGraphCreate, 10000),
	CALL(cuGraphDestroy, 10000),
	CALL(cuGraphExecDestroy, 10000),
	CALL(cuGraphInstantiateWithFlags, 11040),
	STREAMED(cuGraphLaunch, 10000, _ptsz),
	STREAMED(cuGraphUpload, 11010, _ptsz),
	CALL(cuInit, 2000),
	CALL(cuIpcCloseMemHandle, 4010),
	CALL(cuIpcGetMemHandle, 4010),
	CALL(cuIpcOpenMemHandle_v2, 11000),
	STREAMED(cuLaunchHostFunc, 10000, _ptsz),
	CALL(cuLaunchKernel, 4000),
	CALL(cuLaunchKernel_v9, STANDIN_LATER_VERSION),
	CALL(cuMemAddressFree, 10020),
	CALL(cuMemAddressReserve, 10020),
	CALL(cuMemAlloc, 2000),
	STREAMED(cuMemAllocAsync, 11020, _ptsz),
	STREAMED(cuMemAllocFromPoolAsync, 11020, _ptsz),
	CALL(cuMemAllocHost_v2, 3020),
	CALL(cuMemAllocManaged, 6000),
	CALL(cuMemAllocPitch_v2, 3020),
	CALL(cuMemAlloc_v2, 3020),
	CALL(cuMemCreate, 10020),
	CALL(cuMemExportToShareableHandle, 10020),
	STREAMED(cuMemFreeAsync, 11020, _ptsz),
	CALL(cuMemFreeHost, 2000),
	CALL(cuMemFree_v2, 3020),
	CALL(cuMemGetAddressRange_v2, 3020),
	CALL(cuMemGetAllocationGranularity, 10020),
	CALL(cuMemGetHandleForAddressRange, 11070),
	CALL(cuMemGetInfo_v2, 3020),
	CALL(cuMemHostAlloc, 2020),
	CALL(cuMemHostGetDevicePointer_v2, 3020),
	CALL(cuMemHostRegister_v2, 6050),
	CALL(cuMemHostUnregister, 4000),
	CALL(cuMemImportFromShareableHandle, 10020),
	CALL(cuMemMap, 10020),
	CALL(cuMemPoolCreate, 11020),
	CALL(cuMemPoolDestroy, 11020),
	CALL(cuMemPoolGetAttribute, 11020),
	CALL(cuMemPoolSetAccess, 11020),
	CALL(cuMemPoolSetAttribute, 11020),
	CALL(cuMemPoolTrimTo, 11020),
	CALL(cuMemRelease, 10020),
	CALL(cuMemRetainAllocationHandle, 11000),
	CALL(cuMemSetAccess, 10020),
	CALL(cuMemUnmap, 10020),
	STREAMED(cuMemcpy, 4000, _ptds),
	STREAMED(cuMemcpyAsync, 4000, _ptsz),
	CALL(cuMemcpyDtoD_v2, 3020),
	STREAMED(cuMemcpyDtoHAsync_v2, 3020, _ptsz),
	STREAMED(cuMemcpyDtoH_v2, 3020, _ptds),
	STREAMED(cuMemcpyHtoDAsync_v2, 3020, _ptsz),
	STREAMED(cuMemcpyHtoD_v2, 3020, _ptds),
	CALL(cuMemcpyPeerAsync, 4000),
	STREAMED(cuMemsetD8Async, 3020, _ptsz),
	CALL(cuMemsetD8_v2, 3020),
	CALL(cuMipmappedArrayCreate, 5000),
	CALL(cuMipmappedArrayDestroy, 5000),
	CALL(cuModuleGetFunction, 2000),
	CALL(cuModuleLoadData, 2000),
	CALL(cuPointerGetAttribute, 4000),
	CALL(cuPointerGetAttributes, 7000),
	CALL(cuPointerSetAttribute, 6000),
	STREAMED(cuStreamBeginCapture_v2, 10010, _ptsz),
	CALL(cuStreamCreate, 2000),
	CALL(cuStreamCreateWithPriority, 5050),
	CALL(cuStreamDestroy_v2, 4000),
	STREAMED(cuStreamEndCapture, 10000, _ptsz),
	CALL(cuStreamGetAge, STANDIN_LATER_VERSION),
	CALL(cuStreamGetCaptureInfo_v2, 11030),
	CALL(cuStreamGetCtx, 9020),
	CALL(cuStreamGetFlags, 5050),
	CALL(cuStreamGetId, 12000),
	CALL(cuStreamIsCapturing, 10000),
	CALL(cuStreamQuery, 2000),
	STREAMED(cuStreamSynchronize, 2000, _ptsz),
	CALL(cuStreamWaitEvent, 3020),
	CALL(cuThreadExchangeStreamCaptureMode, 10010),
	CALL(cuWeigh, STANDIN_LATER_VERSION - 10),
	CALL(cuWeigh_v2, STANDIN_LATER_VERSION),
};

static bool is_version_of(const char *symbol, const char *name)
{
	size_t length = strcspn(symbol, "_");

	return strlen(name) == length && !strncmp(symbol, name, length);
}

/* A call that is not there is no error in this form. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
			     CUdriverProcAddressQueryResult *status)
{
	CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;

	REQUIRE(name && function);
	*function = NULL;
	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
		if (!is_version_of(calls[i].symbol, name))
			continue;
		if (calls[i].since <= version)
			*function = per_thread ? calls[i].per_thread : calls[i].legacy;
		found = *function ? CU_GET_PROC_ADDRESS_SUCCESS
				  : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
	}
	if (status)
		*status = found;
	return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
	TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
	return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
