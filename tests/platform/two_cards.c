// SPDX-License-Identifier: MIT
/*
 * A stand-in for libcuda with two cards, for the rules that one real card cannot show. Work is done
 * at once, and calls that it has no rule for succeed.
 */

#include <cuda.h>
#include <string.h>

#include "two_cards.h"

struct two_cards two_cards;

static char contexts[CARDS];

static CUresult succeed(void)
{
	return CUDA_SUCCESS;
}

static CUresult count_devices(int *count)
{
	*count = CARDS;
	return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return CUDA_SUCCESS;
}

static CUresult retain(CUcontext *context, CUdevice device)
{
	two_cards.opened[device] = true;
	*context = (CUcontext)&contexts[device];
	return CUDA_SUCCESS;
}

static CUresult get_current(CUcontext *context)
{
	*context = NULL;
	return CUDA_SUCCESS;
}

static CUresult explain(CUresult result, const char **text)
{
	*text = "the driver refuses";
	return CUDA_SUCCESS;
}

static int card_of(CUdeviceptr ptr)
{
	size_t card = (ptr - (CUdeviceptr)two_cards.memory) / CARD_BYTES;

	return card < CARDS ? (int)card : -1;
}

static CUresult describe(unsigned int count, CUpointer_attribute *attributes, void **results,
			 CUdeviceptr ptr)
{
	for (unsigned int i = 0; i < count; i++)
		if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
			*(int *)results[i] = card_of(ptr);
		else
			*(unsigned int *)results[i] = card_of(ptr) < 0 ? 0 : CU_MEMORYTYPE_DEVICE;
	return CUDA_SUCCESS;
}

static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *status)
{
	*status = two_cards.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
				      : CU_STREAM_CAPTURE_STATUS_NONE;
	return CUDA_SUCCESS;
}

static CUresult enable_peer(CUcontext peer, unsigned int flags)
{
	if (two_cards.too_many_peers)
		return CUDA_ERROR_TOO_MANY_PEERS;
	if (two_cards.peers)
		return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	two_cards.peers = true;
	return CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	if (card_of(dst) >= 0 && card_of(src) >= 0 && card_of(dst) != card_of(src) &&
	    !two_cards.peers)
		return CUDA_ERROR_INVALID_VALUE;
	memcpy((void *)dst, (void *)src, size);
	return CUDA_SUCCESS;
}

static CUresult copy_peer(CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from,
			  size_t size, CUstream stream)
{
	if (two_cards.capturing)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if ((char *)to - contexts != card_of(dst) || (char *)from - contexts != card_of(src))
		return CUDA_ERROR_INVALID_CONTEXT;
	memcpy((void *)dst, (void *)src, size);
	return CUDA_SUCCESS;
}

static const struct {
	const char *name;
	void *function;
} functions[] = {
	{ "cuDeviceGetCount", count_devices },
	{ "cuDeviceGet", get_device },
	{ "cuDevicePrimaryCtxRetain", retain },
	{ "cuCtxGetCurrent", get_current },
	{ "cuGetErrorString", explain },
	{ "cuPointerGetAttributes", describe },
	{ "cuStreamIsCapturing", is_capturing },
	{ "cuCtxEnablePeerAccess", enable_peer },
	{ "cuMemcpyAsync", copy },
	{ "cuMemcpyPeerAsync", copy_peer },
};

CUresult cuDriverGetVersion(int *version)
{
	*version = 12020;
	return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
			  CUdriverProcAddressQueryResult *status)
{
	*function = succeed;
	for (size_t i = 0; i < sizeof(functions) / sizeof(functions[0]); i++)
		if (!strcmp(name, functions[i].name))
			*function = functions[i].function;
	return CUDA_SUCCESS;
}
