// SPDX-License-Identifier: MIT
#include "preload/limit.h"

#include <stdio.h>
#include <string.h>

#include "preload/cards.h"
#include "preload/count/count.h"
#include "preload/pool/pooled.h"

/* So that what is said to be free can be had in one allocation. */
#define FREE_STEP (2 * MIB)

/* NVML's own, whose header comes with neither the driver nor every toolkit. */
struct nvml_memory {
	unsigned long long total, free, used;
};

struct nvml_memory_v2 {
	unsigned int version;
	unsigned long long total, reserved, free, used;
};

struct nvml_pci {
	char short_address[16];
	unsigned int numbers[5];
	char address[32];
};

#define NVML_MEMORY_V2 (2U << 24 | sizeof(struct nvml_memory_v2))

struct room {
	uint64_t total, available;
};

static void name_by_cuda(int card, struct cumoor_allowance *allowance)
{
	char name[128] = "";
	CUuuid uuid;

	driver.cuDeviceGetPCIBusId(allowance->pci, sizeof(allowance->pci) - 1, card);
	driver.cuDeviceGetName(name, sizeof(name) - 1, card);
	if (!strstr(name, " MIG ") || driver.cuDeviceGetUuid_v2(&uuid, card))
		return;
	for (size_t i = 0; i < sizeof(uuid.bytes); i++)
		snprintf(allowance->slice + 2 * i, 3, "%02x", (unsigned char)uuid.bytes[i]);
}

static void name_by_nvml(void *device, struct cumoor_allowance *allowance)
{
	struct nvml_pci pci = { 0 };
	char uuid[96] = "";
	size_t length = 0;

	if (nvml.nvmlDeviceGetPciInfo_v3)
		nvml.nvmlDeviceGetPciInfo_v3(device, &pci);
	snprintf(allowance->pci, sizeof(allowance->pci), "%.15s", pci.short_address);
	if (!nvml.nvmlDeviceGetUUID || nvml.nvmlDeviceGetUUID(device, uuid, sizeof(uuid) - 1) ||
	    strncmp(uuid, "MIG-", strlen("MIG-")) != 0)
		return;
	for (const char *at = uuid + strlen("MIG"); *at && length < sizeof(allowance->slice) - 1;
	     at++)
		if (*at != '-')
			allowance->slice[length++] = *at;
}

/* @card is -1 before CUDA has started, and then NVML's @device stands for it. */
static struct cumoor_allowance allowance_of(int card, void *device, uint64_t total)
{
	struct cumoor_allowance allowance = { .struct_size = sizeof(allowance),
					      .limit_bytes = UINT64_MAX };

	if (card >= 0)
		name_by_cuda(card, &allowance);
	else
		name_by_nvml(device, &allowance);
	cumoor.allowance_get(card, total, &allowance);
	return allowance;
}

struct cumoor_allowance allowance_on(int card)
{
	size_t total = 0;

	driver.cuDeviceTotalMem_v2(&total, card);
	return allowance_of(card, NULL, total);
}

/*
 * Turn the driver's figures into the program's; false if no limit is set. What the program has
 * freed is free to it, though the pool still holds it.
 */
static bool apply_limit(int card, void *device, struct room *room)
{
	struct cumoor_allowance allowance;
	uint64_t idle = 0, left;

	if (card >= 0) {
		caches_after_wait(CUDA_SUCCESS);
		idle = pooled_idle_bytes(card);
	}
	room->available += idle;
	allowance = allowance_of(card, device, room->total);
	if (allowance.limit_bytes == UINT64_MAX)
		return false;
	room->total = smaller(room->total, allowance.limit_bytes);
	left = excess(room->total, excess(allowance.reserved_bytes, idle));
	left = smaller(left, allowance.room_bytes + idle);
	room->available = smaller(room->available, left / FREE_STEP * FREE_STEP);
	return true;
}

CUresult limit_mem_info(size_t *available, size_t *total)
{
	size_t free_bytes, all_bytes;
	struct place place;
	struct room room;

	if (!place_of_thread(&place) || driver.cuMemGetInfo_v2(&free_bytes, &all_bytes))
		return PASS;
	room = (struct room){ all_bytes, free_bytes };
	apply_limit(place.card, NULL, &room);
	if (available)
		*available = room.available;
	if (total)
		*total = room.total;
	return CUDA_SUCCESS;
}

CUresult limit_total(size_t *total, CUdevice card)
{
	CUresult result = driver.cuDeviceTotalMem_v2(total, card);

	if (!result)
		*total = smaller(*total, allowance_of(card, NULL, *total).limit_bytes);
	return result;
}

/*
 * Programs ask NVML so as not to start CUDA, and neither does this. Once CUDA is up, it tells the
 * program's cards from the machine's others, which stay as they are.
 */
static bool apply_nvml_limit(void *device, struct room *room)
{
	struct nvml_memory_v2 whole = { .version = NVML_MEMORY_V2 };
	CUresult result = CUDA_ERROR_NOT_INITIALIZED;
	struct nvml_pci pci = { 0 };
	size_t total = 0;
	int card = -1;

	if (nvml.nvmlDeviceGetPciInfo_v3 && !nvml.nvmlDeviceGetPciInfo_v3(device, &pci) &&
	    layer_mode != LAYER_FORKED && driver_find())
		result = driver.cuDeviceGetByPCIBusId(&card, pci.short_address);
	if (result == CUDA_ERROR_INVALID_DEVICE || (!result && card >= MAX_CARDS))
		return false;
	/* A limit in percent is of what CUDA can have, which is less than the card. */
	if (!result && !driver.cuDeviceTotalMem_v2(&total, card))
		room->total = total;
	else if (nvml.nvmlDeviceGetMemoryInfo_v2 &&
		 !nvml.nvmlDeviceGetMemoryInfo_v2(device, &whole))
		room->total = whole.total - whole.reserved;
	return apply_limit(result ? -1 : card, device, room);
}

CUresult limit_nvml(void *device, struct nvml_memory *memory)
{
	CUresult result = nvml.nvmlDeviceGetMemoryInfo(device, memory);
	struct room room;

	if (result)
		return result;
	room = (struct room){ memory->total, memory->free };
	if (apply_nvml_limit(device, &room))
		*memory = (struct nvml_memory){ room.total, room.available,
						room.total - room.available };
	return result;
}

CUresult limit_nvml_v2(void *device, struct nvml_memory_v2 *memory)
{
	CUresult result = nvml.nvmlDeviceGetMemoryInfo_v2(device, memory);
	struct room room;

	if (result)
		return result;
	room = (struct room){ memory->total, memory->free };
	if (apply_nvml_limit(device, &room))
		*memory = (struct nvml_memory_v2){ memory->version, room.total, 0, room.available,
						   room.total - room.available };
	return result;
}
