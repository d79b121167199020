/* SPDX-License-Identifier: MIT */
/* The cumoor processes of this machine, from the module's sysfs files and from memfds. */
#ifndef CUMOOR_TOOL_MONITOR_PROCESSES_H
#define CUMOOR_TOOL_MONITOR_PROCESSES_H

#include "common/util.h"
#include "cumoor_stats.h"

/* A process may claim anything, and JSON's integers are signed. */
#define LARGEST_FIGURE ((uint64_t)1 << 56)
#define UNKNOWN_BYTES UINT64_MAX

/* A card that a process holds memory of. Several of its logical devices may be on one. */
struct card_use {
	char pci[32];
	uint64_t other_bytes; /* that NVML counts and cumoor does not; or UNKNOWN_BYTES */
};

/* Its text is whatever the process chose, and is not safe to print as it is. */
struct process {
	int pid;
	unsigned int uid;
	char command[32];
	bool in_module;
	bool merged;	       /* it has several areas, of which only one is kept */
	uint64_t pinned_bytes; /* with the unaccounted ones */
	uint64_t unaccounted_bytes;
	uint64_t used_bytes, reserved_bytes, managed_bytes; /* over all devices */
	uint64_t other_bytes; /* over all cards; UNKNOWN_BYTES if any card's is, or it has none */
	struct card_use cards[2 * CUMOOR_STATS_DEVICES];
	int card_count;
	struct cumoor_stats_area area;	   /* every text ends with a NUL */
	struct cumoor_stats_places places; /* likewise */
};

/* The module's totals, which every user may read. Zero without the module. */
struct machine {
	bool has_module;
	uint64_t pinned_bytes; /* with the unaccounted ones */
	uint64_t unaccounted_bytes;
	size_t hidden_clients; /* those that this user may not read */
};

struct processes {
	struct process *items; /* by pid */
	size_t count;
	struct machine machine;
	bool on_cards; /* any of them has a device with a PCI address */
};

/* The directions of a device's traffic, and of a process's: "host_to_device". */
extern const char *const device_ways[CUMOOR_STATS_DEVICE_WAYS],
	*const host_ways[CUMOOR_STATS_HOST_WAYS];

void processes_read(struct processes *processes);

struct total {
	uint64_t used_bytes, reserved_bytes, managed_bytes, pinned_bytes;
};

struct total processes_total(const struct processes *processes);

enum sort_key {
	BY_RESERVED,
	BY_PINNED
};

/* Largest first. */
void processes_sort(struct processes *processes, enum sort_key key);

static inline bool has_device(const struct process *process, int index)
{
	return process->area.device_mask >> index & 1;
}

/* Whether its job has this name, as far as the area and sysfs can hold a name. */
bool process_in_job(const struct process *process, const char *job);

/* The rank as a number, or -1. */
int process_rank(const struct process *process);

/* In seconds; 0 if it is not known. */
double block_age(const struct cumoor_stats_block *block);

/* Of the device's block number @block; "" unless it is among the largest places. */
const char *block_place(const struct cumoor_stats_place *places, int block);

enum {
	SHOW_TRAFFIC = 1 << 0,
	SHOW_DETAILS = 1 << 1, /* devices, tags, places and largest blocks */
};

/* One line for each, and what @show asks for. */
void processes_print(FILE *out, const struct processes *processes, unsigned int show);

/* For processes.c: add what each source knows. */
void clients_read(struct processes *processes);
void memfds_read(struct processes *processes);
void nvml_read(struct processes *processes); /* last, once their own figures stand */
struct process *process_add(struct processes *processes);

/* The first line of the file that @format names; "" and false if it cannot be read. */
__attribute__((format(printf, 3, 4))) bool read_first_line(char *text, size_t size,
							   const char *format, ...);

#endif
