// SPDX-License-Identifier: MIT
#include "monitor/nvml.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* The kernel gives the machine's own pid namespace this fixed number. */
#define FIRST_PID_NAMESPACE "pid:[4026531836]"

/* Far more than a card has room for. With more, NVML fails, and all of them are unknown. */
#define MAX_USERS 4096

/* NVML's types, which no header of the driver's has. */
struct nvml_pci {
	char short_address[16];
	unsigned int domain, bus, device, ids[2];
	char address[32];
};

struct nvml_memory {
	unsigned long long total, free, used;
};

/* Each returns 0 for success. */
struct nvml {
	int (*init)(void);
	int (*shutdown)(void);
	int (*count)(unsigned int *count);
	int (*card)(unsigned int index, void **card);
	int (*pci)(void *card, struct nvml_pci *pci);
	int (*name)(void *card, char *name, unsigned int size);
	int (*memory)(void *card, struct nvml_memory *memory);
	int (*users)(void *card, unsigned int *count, struct nvml_user *users);
};

/* It stays loaded, for top's next frame. */
static bool nvml_open(struct nvml *nvml)
{
	void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);

	if (!library)
		return false;
	nvml->init = dlsym(library, "nvmlInit_v2");
	nvml->shutdown = dlsym(library, "nvmlShutdown");
	nvml->count = dlsym(library, "nvmlDeviceGetCount_v2");
	nvml->card = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
	nvml->pci = dlsym(library, "nvmlDeviceGetPciInfo_v3");
	nvml->name = dlsym(library, "nvmlDeviceGetName");
	nvml->memory = dlsym(library, "nvmlDeviceGetMemoryInfo");
	/* The first version has all that is needed, in the smallest record. */
	nvml->users = dlsym(library, "nvmlDeviceGetComputeRunningProcesses");
	return nvml->init && nvml->shutdown && nvml->count && nvml->card && nvml->pci &&
	       nvml->name && nvml->memory && nvml->users && !nvml->init();
}

bool nvml_pids_are_ours(void)
{
	char path[PATH_MAX], name[sizeof(FIRST_PID_NAMESPACE) + 1] = "";

	snprintf(path, sizeof(path), "%s/proc/self/ns/pid", getenv("CUMOOR_SYSROOT") ?: "");
	return readlink(path, name, sizeof(name) - 1) > 0 && !strcmp(name, FIRST_PID_NAMESPACE);
}

/* A card that refuses keeps its place, so that the others have NVML's numbers. */
static unsigned int ask_about_card(const struct nvml *nvml, unsigned int index, struct card *card,
				   struct nvml_user *users)
{
	unsigned int count = MAX_USERS;
	struct nvml_memory memory;
	struct nvml_pci pci;
	void *handle;

	*card = (struct card){ .taken_bytes = UNKNOWN_BYTES };
	if (nvml->card(index, &handle) || nvml->pci(handle, &pci))
		return 0;
	snprintf(card->pci, sizeof(card->pci), "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
	nvml->name(handle, card->name, sizeof(card->name) - 1);
	if (!nvml->memory(handle, &memory)) {
		card->total_bytes = smaller(memory.total, LARGEST_FIGURE);
		card->taken_bytes = smaller(memory.used, LARGEST_FIGURE);
	}
	return nvml->users(handle, &count, users) ? 0 : count;
}

void nvml_walk(void (*fn)(const struct card *card, const struct nvml_user *users,
			  unsigned int count, void *data),
	       void *data)
{
	static struct nvml_user users[MAX_USERS];
	unsigned int cards;
	struct nvml nvml;

	if (!nvml_open(&nvml))
		return;
	if (nvml.count(&cards))
		cards = 0;
	for (unsigned int i = 0; i < cards; i++) {
		struct card card;
		unsigned int count = ask_about_card(&nvml, i, &card, users);

		fn(&card, users, count, data);
	}
	nvml.shutdown();
}
