// SPDX-License-Identifier: MIT
/* The machine's cards and who is on each, from NVML and from the processes' own figures. */

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "monitor/nvml.h"

static uint64_t reserved_on(const struct process *process, const char *pci)
{
	uint64_t bytes = 0;

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i) && !strcasecmp(process->area.devices[i].pci, pci))
			bytes += process->area.devices[i].reserved_bytes;
	return bytes;
}

/* A card that is new to the process starts as unknown. NULL if its list is full. */
static struct card_use *use_of(struct process *process, const struct processes *processes,
			       const struct card *card)
{
	struct card_use *use = process->cards, *end = use + process->card_count;
	int number = (int)(card - processes->cards);

	while (use < end && use->number != number)
		use++;
	if (use == process->cards + ARRAY_SIZE(process->cards))
		return NULL;
	if (use == end) {
		process->card_count++;
		*use = (struct card_use){ .number = number, .other_bytes = UNKNOWN_BYTES };
		memcpy(use->pci, card->pci, sizeof(use->pci));
	}
	return use;
}

static struct card *card_add(struct processes *processes, const struct card *card)
{
	processes->cards = grow(processes->cards, processes->card_count, sizeof(*card));
	processes->cards[processes->card_count] = *card;
	return &processes->cards[processes->card_count++];
}

static struct process *find_pid(struct process *items, size_t count, int pid)
{
	for (size_t i = 0; i < count; i++)
		if (items[i].pid == pid)
			return &items[i];
	return NULL;
}

static struct process *process_of(struct processes *processes, int pid)
{
	struct process *process =
		find_pid(processes->items, processes->count, pid)
			?: find_pid(processes->uncovered, processes->uncovered_count, pid);
	static struct process unlisted;

	if (process)
		return process;
	unlisted = (struct process){ .pid = pid };
	process_identify_unlisted(&unlisted);
	if (unlisted.coverage == COVERED) {
		process = process_add(processes);
	} else {
		processes->uncovered =
			grow(processes->uncovered, processes->uncovered_count, sizeof(*process));
		process = &processes->uncovered[processes->uncovered_count++];
	}
	*process = unlisted;
	return process;
}

/*
 * A pid that is listed twice does not name one process's memory. Less than cumoor counts means
 * that the process has freed some since it last published its figures.
 */
static void note_user(struct processes *processes, const struct card *card,
		      const struct nvml_user *user, bool repeated)
{
	struct process *process = process_of(processes, (int)user->pid);
	struct card_use *use = use_of(process, processes, card);
	uint64_t counted = reserved_on(process, card->pci);

	processes->on_cards = true;
	if (use && !repeated && user->bytes >= counted && user->bytes <= LARGEST_FIGURE &&
	    !process->merged)
		use->other_bytes = user->bytes - counted;
}

static void note_nvml_card(const struct card *theirs, const struct nvml_user *users,
			   unsigned int count, void *data)
{
	struct processes *processes = data;
	const struct card *card = card_add(processes, theirs);

	if (count && !nvml_pids_are_ours())
		processes->foreign_pids = true;
	for (unsigned int i = 0; i < count && !processes->foreign_pids; i++) {
		unsigned int listings = 0;

		for (unsigned int j = 0; j < count; j++)
			listings += users[j].pid == users[i].pid;
		if (users[i].pid && users[i].pid <= INT_MAX)
			note_user(processes, card, &users[i], listings > 1);
	}
}

static struct card *card_of(struct processes *processes, const struct cumoor_stats_device *device,
			    int index)
{
	struct card card = { .taken_bytes = UNKNOWN_BYTES };

	memcpy(card.pci, device->pci, sizeof(card.pci));
	if (!*card.pci)
		snprintf(card.name, sizeof(card.name), "host-%d", index);
	for (size_t i = 0; i < processes->card_count; i++)
		if (*card.pci ? !strcasecmp(processes->cards[i].pci, card.pci)
			      : !strcmp(processes->cards[i].name, card.name))
			return &processes->cards[i];
	return card_add(processes, &card);
}

static void note_devices(struct processes *processes, struct process *process)
{
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		const struct cumoor_stats_device *device = &process->area.devices[i];
		struct card *card = has_device(process, i) ? card_of(processes, device, i) : NULL;

		if (!card)
			continue;
		processes->on_cards |= *device->pci != '\0';
		card->total_bytes = card->total_bytes ?: device->card_bytes;
		card->reserved_bytes =
			smaller(card->reserved_bytes + device->reserved_bytes, LARGEST_FIGURE);
		if (device->reserved_bytes)
			use_of(process, processes, card);
	}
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

void cards_read(struct processes *processes)
{
	nvml_walk(note_nvml_card, processes);
	for (size_t i = 0; i < processes->count; i++) {
		note_devices(processes, &processes->items[i]);
		processes->items[i].other_bytes = sum_of_cards(&processes->items[i]);
	}
	for (size_t i = 0; i < processes->uncovered_count; i++)
		processes->uncovered[i].other_bytes = sum_of_cards(&processes->uncovered[i]);
}
