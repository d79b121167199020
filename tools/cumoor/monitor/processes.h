/* SPDX-License-Identifier: MIT */
/* The cumoor processes of this machine, from the module's sysfs files and from memfds. */
#ifndef CUMOOR_TOOL_MONITOR_PROCESSES_H
#define CUMOOR_TOOL_MONITOR_PROCESSES_H

#include <string.h>

#include "common/util.h"
#include "cumoor_stats.h"

/* A process may claim anything, and JSON's integers are signed. */
#define LARGEST_FIGURE ((uint64_t)1 << 56)
#define UNKNOWN_BYTES UINT64_MAX
#define UNKNOWN_UID UINT32_MAX

/* Its number is its place in the list, which begins with NVML's cards in NVML's order. */
struct card {
	char pci[32];
	char name[96];		 /* NVML's, if any; "host-N" for a device that has no address */
	uint64_t taken_bytes;	 /* by everybody; UNKNOWN_BYTES without NVML */
	uint64_t total_bytes;	 /* 0 if it is not known */
	uint64_t reserved_bytes; /* by the processes that this user may see */
};

/* A card that a process holds memory of. Several of its logical devices may be on one. */
struct card_use {
	char pci[32];
	int number;
	uint64_t other_bytes; /* that NVML counts and cumoor does not; or UNKNOWN_BYTES */
};

enum coverage {
	COVERED,
	NOT_COVERED,
	HIDDEN, /* this user may not look into it */
};

/* Its text is whatever the process chose, and is not safe to print as it is. */
struct process {
	int pid;
	unsigned int uid; /* UNKNOWN_UID if /proc hides it */
	char command[32];
	char command_line[4096]; /* the command, if /proc has no more */
	char cgroup[512];	 /* empty if it is not known */
	bool job_is_cgroups;	 /* area.job comes from that, and is not the process's claim */
	enum coverage coverage;
	bool in_module;
	bool merged;	       /* it has several areas, of which only one is kept */
	uint64_t pinned_bytes; /* with the unaccounted ones */
	uint64_t unaccounted_bytes;
	uint64_t used_bytes, reserved_bytes, managed_bytes, suspended_bytes; /* over all devices */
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
	uint64_t refusals;     /* by all budgets */
	size_t hidden_clients; /* those that this user may not read */
};

struct processes {
	struct process *items; /* by pid */
	size_t count;
	struct process *uncovered; /* those that only NVML shows, with no figure but other_bytes */
	size_t uncovered_count;
	struct card *cards;
	size_t card_count;
	struct machine machine;
	bool on_cards;	   /* any of them is on a card with a PCI address */
	bool foreign_pids; /* NVML's processes are left out, since its pids may not be ours */
};

/* The directions of a device's traffic, and of a process's: "host_to_device". */
extern const char *const device_ways[CUMOOR_STATS_DEVICE_WAYS],
	*const host_ways[CUMOOR_STATS_HOST_WAYS];

void processes_read(struct processes *processes);
void processes_free(struct processes *processes);

struct machine machine_read(void);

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

/* Over all its devices; UNKNOWN_BYTES if each may have its whole card. */
uint64_t process_limit(const struct process *process);

/* Whether its job has this name, as far as the area can hold one, or it is in this cgroup. */
bool process_in_job(const struct process *process, const char *job);

/* "running", "suspending", "suspended" or "resuming". */
const char *process_state_name(const struct process *process);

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

/* One line for each card. */
void cards_print(FILE *out, const struct processes *processes);

/* For processes.c: add what each source knows. */
void clients_read(struct processes *processes);
void memfds_read(struct processes *processes);
void cards_read(struct processes *processes); /* last, once their own figures stand */

static inline struct process *process_add(struct processes *processes)
{
	processes->items = grow(processes->items, processes->count, sizeof(struct process));
	return memset(&processes->items[processes->count++], 0, sizeof(struct process));
}

/* From /proc: the command line, the cgroup and its job. The second is for one that NVML names. */
void process_identify(struct process *process);
void process_identify_unlisted(struct process *process);

#endif
