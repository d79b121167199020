// SPDX-License-Identifier: MIT
/*
 * NVML's list of processes, for two cards at 0000:1a:00.0 and 0000:1b:00.0. FAKE_NVML_0 and
 * FAKE_NVML_1 give each card's as "PID BYTES PID BYTES ...". A card with no variable refuses.
 */

#include <stdio.h>
#include <stdlib.h>

#define NO_PERMISSION 4
#define FIRST_BUS 0x1a

struct pci {
	char short_address[16];
	unsigned int domain, bus, device, ids[2];
	char address[32];
};

struct memory {
	unsigned long long total, free, used;
};

struct user {
	unsigned int pid;
	unsigned long long bytes;
};

static const char *const variables[] = { "FAKE_NVML_0", "FAKE_NVML_1" };

int nvmlInit_v2(void)
{
	return getenv("FAKE_NVML_BROKEN") ? NO_PERMISSION : 0;
}

int nvmlShutdown(void)
{
	return 0;
}

int nvmlDeviceGetCount_v2(unsigned int *count)
{
	*count = 2;
	return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned int index, const char *const **card)
{
	*card = &variables[index];
	return 0;
}

int nvmlDeviceGetPciInfo_v3(const char *const *card, struct pci *pci)
{
	*pci = (struct pci){ .bus = FIRST_BUS + (card - variables) };
	return 0;
}

int nvmlDeviceGetName(const char *const *card, char *name, unsigned int size)
{
	snprintf(name, size, "Fake GPU");
	return 0;
}

int nvmlDeviceGetMemoryInfo(const char *const *card, struct memory *memory)
{
	*memory = (struct memory){ 80ULL << 30, 77ULL << 30, 3ULL << 30 };
	return getenv(*card) ? 0 : NO_PERMISSION;
}

int nvmlDeviceGetComputeRunningProcesses(const char *const *card, unsigned int *count,
					 struct user *users)
{
	char *text = getenv(*card);
	unsigned int room = *count;

	for (*count = 0; text && *text && *count < room; ++*count) {
		users[*count].pid = strtoul(text, &text, 10);
		users[*count].bytes = strtoull(text, &text, 10);
	}
	return text ? 0 : NO_PERMISSION;
}
