// SPDX-License-Identifier: MIT
/* What NVML says that each process holds of each card, beyond what cumoor counts. */

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "monitor/processes.h"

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

struct nvml_user {
	unsigned int pid;
	unsigned long long bytes; /* all ones if NVML cannot tell */
};

/* Each returns 0 for success. */
struct nvml {
	int (*init)(void);
	int (*shutdown)(void);
	int (*count)(unsigned int *count);
	int (*card)(unsigned int index, void **card);
	int (*pci)(void *card, struct nvml_pci *pci);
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
	/* The first version has all that is needed, in the smallest record. */
	nvml->users = dlsym(library, "nvmlDeviceGetComputeRunningProcesses");
	return nvml->init && nvml->shutdown && nvml->count && nvml->card && nvml->pci &&
	       nvml->users && !nvml->init();
}

/* NVML may give the machine's pids, which in another namespace are other processes' numbers. */
static bool pids_are_the_machines(void)
{
	char path[PATH_MAX], name[sizeof(FIRST_PID_NAMESPACE) + 1] = "";

	snprintf(path, sizeof(path), "%s/proc/self/ns/pid", getenv("CUMOOR_SYSROOT") ?: "");
	return readlink(path, name, sizeof(name) - 1) > 0 && !strcmp(name, FIRST_PID_NAMESPACE);
}

static uint64_t reserved_on(const struct process *process, const char *pci)
{
	uint64_t bytes = 0;

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i) && !strcasecmp(process->area.devices[i].pci, pci))
			bytes += process->area.devices[i].reserved_bytes;
	return bytes;
}

/* A card that is new to the list starts as unknown. NULL if the list is full. */
static struct card_use *card_find(struct process *process, const char *pci)
{
	struct card_use *card = process->cards;

	while (card < process->cards + process->card_count && strcasecmp(card->pci, pci) != 0)
		card++;
	if (card == process->cards + ARRAY_SIZE(process->cards))
		return NULL;
	if (card == process->cards + process->card_count) {
		process->card_count++;
		snprintf(card->pci, sizeof(card->pci), "%s", pci);
		card->other_bytes = UNKNOWN_BYTES;
	}
	return card;
}

/*
 * A pid that is listed twice does not name one process's memory. Less than cumoor counts means
 * that the process has freed some since it last published its figures.
 */
static void note_card(struct process *process, const char *pci, const struct nvml_user *users,
		      unsigned int count)
{
	uint64_t held = 0, counted = reserved_on(process, pci);
	unsigned int listings = 0;
	struct card_use *card;

	for (unsigned int i = 0; i < count; i++) {
		if (users[i].pid == (unsigned int)process->pid) {
			held = users[i].bytes;
			listings++;
		}
	}
	card = listings ? card_find(process, pci) : NULL;
	if (card && listings == 1 && held >= counted && held <= LARGEST_FIGURE && !process->merged)
		card->other_bytes = held - counted;
}

static void ask_about_card(const struct nvml *nvml, unsigned int index, struct processes *processes)
{
	static struct nvml_user users[MAX_USERS];
	unsigned int count = MAX_USERS;
	struct nvml_pci pci;
	char address[32];
	void *card;

	if (nvml->card(index, &card) || nvml->pci(card, &pci) || nvml->users(card, &count, users))
		return;
	snprintf(address, sizeof(address), "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
	for (size_t i = 0; i < processes->count; i++)
		note_card(&processes->items[i], address, users, count);
}

/* Every card, since a stray context costs memory on one that the process never allocates from. */
static void ask_about_cards(struct processes *processes)
{
	unsigned int count;
	struct nvml nvml;

	if (!pids_are_the_machines() || !nvml_open(&nvml))
		return;
	if (nvml.count(&count))
		count = 0;
	for (unsigned int i = 0; i < count; i++)
		ask_about_card(&nvml, i, processes);
	nvml.shutdown();
}

/* Lists the cards that it has memory of, and returns whether any of its devices is a card. */
static bool list_cards(struct process *process)
{
	bool any = false;

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		const struct cumoor_stats_device *device = &process->area.devices[i];

		if (!has_device(process, i) || !*device->pci)
			continue;
		any = true;
		if (device->reserved_bytes)
			card_find(process, device->pci);
	}
	return any;
}

static uint64_t sum_of_cards(const struct process *process)
{
	uint64_t sum = 0;

	for (int i = 0; i < process->card_count; i++) {
		if (process->cards[i].other_bytes == UNKNOWN_BYTES)
			return UNKNOWN_BYTES;
		sum += process->cards[i].other_bytes;
	}
	return process->card_count ? sum : UNKNOWN_BYTES;
}

/* Starting NVML can take seconds while the cards are idle, so it is not started for nothing. */
void nvml_read(struct processes *processes)
{
	for (size_t i = 0; i < processes->count; i++)
		processes->on_cards |= list_cards(&processes->items[i]);
	if (processes->on_cards)
		ask_about_cards(processes);
	for (size_t i = 0; i < processes->count; i++)
		processes->items[i].other_bytes = sum_of_cards(&processes->items[i]);
}
