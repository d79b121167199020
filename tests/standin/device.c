// SPDX-License-Identifier: MIT
/* The cards: what they are, and how full. */

#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

/* What all the processes that share the cards hold of each. */
static _Atomic uint64_t unshared[STANDIN_CARDS], *taken = unshared;
static ino_t shared_file;

__attribute__((constructor)) static void share_cards(void)
{
	const char *path = getenv("CUMOOR_HOST_CARDS");
	struct stat st;
	int fd;

	if (!path)
		return;
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0 || fstat(fd, &st) || ftruncate(fd, sizeof(unshared)))
		abort();
	taken = mmap(NULL, sizeof(unshared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	shared_file = st.st_ino;
	close(fd);
}

CUresult card_check(int card)
{
	return card >= 0 && card < STANDIN_CARDS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static _Atomic uint64_t *count_of(int card)
{
	return card == HOST ? &standin.pinned_bytes : &standin.used_bytes[card];
}

/* The host lets as much be pinned as a card holds. */
CUresult card_charge(int card, size_t bytes)
{
	if (bytes > STANDIN_CARD_BYTES - *count_of(card))
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (card != HOST && atomic_fetch_add(&taken[card], bytes) + bytes > STANDIN_CARD_BYTES) {
		taken[card] -= bytes;
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*count_of(card) += bytes;
	return CUDA_SUCCESS;
}

void card_refund(int card, size_t bytes)
{
	*count_of(card) -= bytes;
	if (card != HOST)
		taken[card] -= bytes;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER();
	*count = STANDIN_CARDS;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *card, int ordinal)
{
	ENTER();
	*card = ordinal;
	return card_check(ordinal);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice card)
{
	snprintf(name, size, STANDIN_NAME "%s", getenv(STANDIN_MIG) ? " MIG 1g.4gb" : "");
	return card_check(card);
}

CUresult cuDeviceGetPCIBusId(char *pci, int size, CUdevice card)
{
	snprintf(pci, size, STANDIN_PCI, card);
	return card_check(card);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice card)
{
	uint64_t words[2] = { shared_file, (uint64_t)(shared_file ? 0 : getpid()) << 8 | card };

	memcpy(uuid, words, sizeof(words));
	return card_check(card);
}

CUresult cuDeviceGetByPCIBusId(CUdevice *card, const char *pci)
{
	char own[16];

	ENTER();
	for (*card = 0; !cuDeviceGetPCIBusId(own, sizeof(own), *card); ++*card)
		if (!strcasecmp(own, pci))
			return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice card)
{
	*value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
		 attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED ||
		 attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ||
		 attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM ||
		 attribute == CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY ||
		 attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING;
	return card_check(card);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice card)
{
	ENTER();
	REQUIRE(bytes);
	TRY(card_check(card));
	*bytes = STANDIN_CARD_BYTES;
	return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
	uint64_t used;

	ENTER_CONTEXT();
	used = taken[ctx->card];
	if (available)
		*available = used < STANDIN_CARD_BYTES ? STANDIN_CARD_BYTES - used : 0;
	if (total)
		*total = STANDIN_CARD_BYTES;
	return CUDA_SUCCESS;
}

/* There is no device code here. cumoor copies instead of launching its own kernels. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	return CUDA_ERROR_INVALID_HANDLE;
}
