// SPDX-License-Identifier: MIT
/* A stand-in for libnvidia-ml, which shows the stand-in driver's cards. */
#include "nvml.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "../standin.h"

#define RESERVED_BYTES (16 << 20)

extern struct standin standin;
int cuDeviceGetUuid_v2(unsigned char *uuid, int card);

/* NVML numbers the cards in an order of its own. */
static struct nvml_device {
	int card;
} devices[STANDIN_CARDS] = { { 1 }, { 0 } };

int nvmlInit_v2(void)
{
	return 0;
}

int nvmlShutdown(void)
{
	return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned int index, struct nvml_device **device)
{
	if (index >= STANDIN_CARDS)
		return NVML_INVALID_ARGUMENT;
	*device = &devices[index];
	return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct nvml_device **device)
{
	for (int i = 0; i < STANDIN_CARDS; i++) {
		struct nvml_pci pci;

		*device = &devices[i];
		nvmlDeviceGetPciInfo_v3(*device, &pci);
		if (!strcasecmp(address, pci.short_address) || !strcasecmp(address, pci.address))
			return 0;
	}
	return NVML_INVALID_ARGUMENT;
}

int nvmlDeviceGetPciInfo_v3(struct nvml_device *device, struct nvml_pci *pci)
{
	if (!device || !pci)
		return NVML_INVALID_ARGUMENT;
	*pci = (struct nvml_pci){ .bus = 0xf0 + device->card };
	snprintf(pci->short_address, sizeof(pci->short_address), STANDIN_PCI, device->card & 1);
	snprintf(pci->address, sizeof(pci->address), "0000%s", pci->short_address);
	return 0;
}

int nvmlDeviceGetUUID(struct nvml_device *device, char *text, unsigned int size)
{
	unsigned char uuid[16];

	if (!device || size <= 40 || cuDeviceGetUuid_v2(uuid, device->card))
		return NVML_INVALID_ARGUMENT;
	text += sprintf(text, getenv(STANDIN_MIG) ? "MIG-" : "GPU-");
	for (int i = 0; i < 16; i++)
		text += sprintf(text, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", uuid[i]);
	return 0;
}

int nvmlDeviceGetMemoryInfo(struct nvml_device *device, struct nvml_memory *memory)
{
	if (!device || !memory)
		return NVML_INVALID_ARGUMENT;
	memory->total = STANDIN_CARD_BYTES + RESERVED_BYTES;
	memory->used = standin.used_bytes[device->card] + RESERVED_BYTES;
	memory->free = memory->total - memory->used;
	return 0;
}

int nvmlDeviceGetMemoryInfo_v2(struct nvml_device *device, struct nvml_memory_v2 *memory)
{
	struct nvml_memory old;

	if (!memory || nvmlDeviceGetMemoryInfo(device, &old))
		return NVML_INVALID_ARGUMENT;
	if (memory->version != NVML_MEMORY_V2)
		return NVML_VERSION_MISMATCH;
	memory->total = old.total;
	memory->reserved = RESERVED_BYTES;
	memory->free = old.free;
	memory->used = old.used - RESERVED_BYTES;
	return 0;
}
