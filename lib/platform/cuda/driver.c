// SPDX-License-Identifier: MIT
#include "platform/cuda/driver.h"

#include <dlfcn.h>
#include <errno.h>

#include "platform/cuda/libcuda.h"
#include "platform/platform.h"
#include "sys/util.h"

#define OLDEST_DRIVER 12020

struct driver driver;

static const struct {
	const char *name;
	int version;
	void **slot;
} functions[] = {
#define DESCRIBE(name, version) { #name, version, (void **)&driver.name },
	DRIVER_FUNCTIONS(DESCRIBE)
#undef DESCRIBE
};

static int refuse(int err, const char *cause)
{
	platform_cause = cause;
	return err;
}

/* The layer must see captures begin and end, or it would ruin them by waiting for the device. */
static bool goes_through_layer(void **slot)
{
	return slot == (void **)&driver.cuStreamBeginCapture ||
	       slot == (void **)&driver.cuStreamEndCapture;
}

int driver_load(void)
{
	const char *cause;
	void *library = libcuda_open(&cause);
	PFN_cuDriverGetVersion_v2020 get_version;
	PFN_cuGetProcAddress_v12000 get_address, get_own;
	int version;

	if (!library)
		return refuse(-ENODEV, cause);
	get_version = dlsym(library, "cuDriverGetVersion");
	get_address = dlsym(library, "cuGetProcAddress_v2");
	get_own = get_address;
	if (cumoor_layer_bypass)
		get_own = cumoor_layer_bypass(get_address);
	if (!get_version || get_version(&version) != CUDA_SUCCESS)
		return refuse(-ENODEV, LIBCUDA_IS_STUB);
	if (version < OLDEST_DRIVER || !get_address)
		return refuse(-ENOTSUP, "the NVIDIA driver is older than CUDA 12.2: upgrade it");

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		PFN_cuGetProcAddress_v12000 get =
			goes_through_layer(functions[i].slot) ? get_address : get_own;

		if (get(functions[i].name, functions[i].slot, functions[i].version,
			CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS ||
		    !*functions[i].slot)
			return refuse(-ENOTSUP, "the NVIDIA driver lacks a function of CUDA 12.2");
	}
	driver.cuCtxRecordEvent = dlsym(library, "cuCtxRecordEvent");
	return 0;
}

int driver_errno(CUresult result)
{
	if (result == CUDA_ERROR_NOT_READY)
		return -EAGAIN;
	if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
		return -EALREADY;
	if (driver.cuGetErrorString(result, &platform_cause) != CUDA_SUCCESS)
		platform_cause = "an unknown CUDA error";

	switch (result) {
	case CUDA_ERROR_OUT_OF_MEMORY:
		return -ENOMEM;
	case CUDA_ERROR_INVALID_VALUE:
	case CUDA_ERROR_INVALID_HANDLE:
	case CUDA_ERROR_INVALID_CONTEXT:
	case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
		return -EINVAL;
	case CUDA_ERROR_NO_DEVICE:
	case CUDA_ERROR_INVALID_DEVICE:
		return -ENODEV;
	case CUDA_ERROR_NOT_SUPPORTED:
	case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
	case CUDA_ERROR_TOO_MANY_PEERS:
	case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
	case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
		return -ENOTSUP;
	case CUDA_ERROR_NOT_PERMITTED:
		return -EPERM;
	case CUDA_ERROR_DEINITIALIZED:
		return -ESHUTDOWN;
	default:
		return -EIO;
	}
}
