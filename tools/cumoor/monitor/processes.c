// SPDX-License-Identifier: MIT
#include "monitor/processes.h"

#include <limits.h>
#include <string.h>

#define terminate(text) ((text)[sizeof(text) - 1] = '\0')

const char *const device_ways[] = { "host_to_device", "device_to_host", "peer_to_device",
				    "file_to_device", "device_to_file" };
const char *const host_ways[] = { "file_to_host", "host_to_file" };

static uint64_t bound(__u64 *figure)
{
	return *figure = smaller(*figure, LARGEST_FIGURE);
}

static void sanitise_traffic(struct cumoor_stats_traffic *traffic, int ways)
{
	for (int i = 0; i < ways; i++) {
		bound(&traffic[i].bytes);
		bound(&traffic[i].ns);
	}
}

static void sanitise_device(struct process *process, struct cumoor_stats_device *device)
{
	terminate(device->pci);
	process->used_bytes += bound(&device->used_bytes);
	process->reserved_bytes += bound(&device->reserved_bytes);
	process->managed_bytes += bound(&device->managed_bytes);
	process->suspended_bytes += bound(&device->suspended_bytes);
	bound(&device->suspended_host_bytes);
	bound(&device->suspended_disk_bytes);
	bound(&device->peak_used_bytes);
	bound(&device->peak_reserved_bytes);
	bound(&device->limit_bytes);
	bound(&device->overflow_bytes);
	bound(&device->card_bytes);
	sanitise_traffic(device->traffic, CUMOOR_STATS_DEVICE_WAYS);
	for (int i = 0; i < CUMOOR_STATS_TAGS; i++) {
		terminate(device->tags[i].name);
		bound(&device->tags[i].bytes);
	}
	for (int i = 0; i < CUMOOR_STATS_BLOCKS; i++) {
		terminate(device->blocks[i].tag);
		bound(&device->blocks[i].bytes);
	}
}

static void sanitise_places(struct cumoor_stats_place *places)
{
	for (int i = 0; i < CUMOOR_STATS_PLACES; i++) {
		terminate(places[i].name);
		bound(&places[i].bytes);
		bound(&places[i].blocks);
	}
}

static void sanitise(struct process *process)
{
	terminate(process->area.job);
	terminate(process->area.rank);
	sanitise_traffic(process->area.traffic, CUMOOR_STATS_HOST_WAYS);
	process->unaccounted_bytes = bound(&process->area.unaccounted_bytes);
	process->pinned_bytes += process->unaccounted_bytes;
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		if (!has_device(process, i))
			continue;
		sanitise_device(process, &process->area.devices[i]);
		sanitise_places(process->places.devices[i]);
	}
}

static int by_pid(const void *a, const void *b)
{
	return ((const struct process *)a)->pid - ((const struct process *)b)->pid;
}

static void add(uint64_t *sum, uint64_t bytes)
{
	*sum = smaller(*sum + bytes, LARGEST_FIGURE);
}

/* A process can attach many times, as two copies of the library in it do. */
static void merge_by_pid(struct processes *processes)
{
	struct process *items = processes->items;
	size_t kept = 0;

	if (processes->count)
		qsort(items, processes->count, sizeof(*items), by_pid);
	for (size_t i = 0; i < processes->count; i++) {
		struct process *same =
			kept && items[kept - 1].pid == items[i].pid ? &items[kept - 1] : NULL;

		if (!same) {
			items[kept++] = items[i];
			continue;
		}
		add(&same->pinned_bytes, items[i].pinned_bytes);
		add(&same->unaccounted_bytes, items[i].unaccounted_bytes);
		add(&same->used_bytes, items[i].used_bytes);
		add(&same->reserved_bytes, items[i].reserved_bytes);
		add(&same->managed_bytes, items[i].managed_bytes);
		add(&same->suspended_bytes, items[i].suspended_bytes);
		same->merged = true;
	}
	processes->count = kept;
}

/* A process that cannot open the module, as in a container, has a memfd even where it is loaded. */
void processes_read(struct processes *processes)
{
	*processes = (struct processes){ 0 };
	clients_read(processes);
	memfds_read(processes);
	for (size_t i = 0; i < processes->count; i++)
		sanitise(&processes->items[i]);
	merge_by_pid(processes);
	for (size_t i = 0; i < processes->count; i++)
		process_identify(&processes->items[i]);
	cards_read(processes);
	if (processes->count)
		qsort(processes->items, processes->count, sizeof(struct process), by_pid);
}

void processes_free(struct processes *processes)
{
	free(processes->items);
	free(processes->uncovered);
	free(processes->cards);
}

struct total processes_total(const struct processes *processes)
{
	struct total total = { 0 };

	for (size_t i = 0; i < processes->count; i++) {
		add(&total.used_bytes, processes->items[i].used_bytes);
		add(&total.reserved_bytes, processes->items[i].reserved_bytes);
		add(&total.managed_bytes, processes->items[i].managed_bytes);
		add(&total.pinned_bytes, processes->items[i].pinned_bytes);
	}
	return total;
}

static int most_first(const void *left, const void *right, void *key)
{
	const struct process *a = left, *b = right;
	bool pinned = *(const enum sort_key *)key == BY_PINNED;
	uint64_t of_a = pinned ? a->pinned_bytes : a->reserved_bytes;
	uint64_t of_b = pinned ? b->pinned_bytes : b->reserved_bytes;

	return of_a == of_b ? by_pid(a, b) : of_a < of_b ? 1 : -1;
}

void processes_sort(struct processes *processes, enum sort_key key)
{
	if (processes->count)
		qsort_r(processes->items, processes->count, sizeof(struct process), most_first,
			&key);
}

uint64_t process_limit(const struct process *process)
{
	bool limited = false;
	uint64_t sum = 0;

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		const struct cumoor_stats_device *device = &process->area.devices[i];

		if (!has_device(process, i))
			continue;
		add(&sum, device->limit_bytes);
		limited |= device->limit_bytes != device->card_bytes;
	}
	return limited ? sum : UNKNOWN_BYTES;
}

static bool is_in_cgroup(const struct process *process, const char *cgroup)
{
	size_t length = strlen(cgroup);

	while (length && cgroup[length - 1] == '/')
		length--;
	return *cgroup == '/' && *process->cgroup && !strncmp(process->cgroup, cgroup, length) &&
	       (!process->cgroup[length] || process->cgroup[length] == '/');
}

/* sysfs has "?" for a byte that is not printable ASCII, such as those that start Flux's ids. */
bool process_in_job(const struct process *process, const char *job)
{
	char shown[CUMOOR_STATS_NAME_SIZE];

	snprintf(shown, sizeof(shown), "%s", job);
	for (char *p = shown; *p && process->in_module; p++)
		if (*p < ' ' || *p > '~')
			*p = '?';
	return !strcmp(process->area.job, shown) || is_in_cgroup(process, job);
}

const char *process_state_name(const struct process *process)
{
	static const char *const names[] = { "running", "suspending", "suspended", "resuming" };

	return process->area.state < ARRAY_SIZE(names) ? names[process->area.state] : "unknown";
}

int process_rank(const struct process *process)
{
	char *end;
	long rank = strtol(process->area.rank, &end, 10);

	return end == process->area.rank || *end || rank < 0 || rank > INT_MAX ? -1 : (int)rank;
}

const char *block_place(const struct cumoor_stats_place *places, int block)
{
	for (int i = 0; i < CUMOOR_STATS_PLACES && places[i].bytes; i++)
		if (places[i].block_mask >> block & 1)
			return places[i].name;
	return "";
}

double block_age(const struct cumoor_stats_block *block)
{
	double age = seconds_now() - (double)block->birth_ns * 1e-9;

	return block->birth_ns && age > 0 ? age : 0;
}
