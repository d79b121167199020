// SPDX-License-Identifier: MIT
/* The module's totals, and those of its clients that this user may read. */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cumoor_ioctl.h"
#include "monitor/processes.h"

#define CLIENTS CUMOOR_SYSFS_PATH "/clients"
#define FOLDER_SIZE 384

#define read_text(field, folder, name) read_first_line(field, sizeof(field), "%s/%s", folder, name)

static uint64_t read_number(const char *folder, const char *name)
{
	char text[32];

	read_text(text, folder, name);
	return strtoull(text, NULL, 10);
}

static void read_traffic(const char *folder, struct cumoor_stats_traffic *traffic,
			 const char *const *names, int ways)
{
	char name[32];

	for (int i = 0; i < ways; i++) {
		snprintf(name, sizeof(name), "%s_bytes", names[i]);
		traffic[i].bytes = read_number(folder, name);
		snprintf(name, sizeof(name), "%s_ns", names[i]);
		traffic[i].ns = read_number(folder, name);
	}
}

static void read_lists(const char *folder, struct cumoor_stats_device *device)
{
	char slot[FOLDER_SIZE + 32];

	for (int i = 0; i < CUMOOR_STATS_TAGS && (!i || device->tags[i - 1].bytes); i++) {
		snprintf(slot, sizeof(slot), "%s/tags/%d", folder, i);
		device->tags[i].bytes = read_number(slot, "bytes");
		read_text(device->tags[i].name, slot, "name");
	}
	for (int i = 0; i < CUMOOR_STATS_BLOCKS && (!i || device->blocks[i - 1].bytes); i++) {
		snprintf(slot, sizeof(slot), "%s/blocks/%d", folder, i);
		device->blocks[i].bytes = read_number(slot, "bytes");
		device->blocks[i].birth_ns =
			(uint64_t)(seconds_now() * 1e9) - read_number(slot, "age_ms") * 1000000;
		read_text(device->blocks[i].tag, slot, "tag");
	}
}

static void read_places(const char *client, int index, struct cumoor_stats_place *places)
{
	char slot[FOLDER_SIZE + 32];

	for (int i = 0; i < CUMOOR_STATS_PLACES && (!i || places[i - 1].bytes); i++) {
		snprintf(slot, sizeof(slot), "%s/devices/%d/places/%d", client, index, i);
		places[i].bytes = read_number(slot, "bytes");
		places[i].blocks = read_number(slot, "blocks");
		places[i].block_mask = read_number(slot, "block_mask");
		read_text(places[i].name, slot, "name");
	}
}

static bool read_device(const char *client, int index, struct cumoor_stats_device *device)
{
	char folder[FOLDER_SIZE];

	snprintf(folder, sizeof(folder), "%s/devices/%d", client, index);
	if (!read_text(device->pci, folder, "pci"))
		return false;
	device->used_bytes = read_number(folder, "used_bytes");
	device->reserved_bytes = read_number(folder, "reserved_bytes");
	device->peak_used_bytes = read_number(folder, "peak_used_bytes");
	device->peak_reserved_bytes = read_number(folder, "peak_reserved_bytes");
	device->limit_bytes = read_number(folder, "limit_bytes");
	device->overflow_bytes = read_number(folder, "overflow_bytes");
	device->managed_bytes = read_number(folder, "managed_bytes");
	device->card_bytes = read_number(folder, "card_bytes");
	device->suspended_bytes = read_number(folder, "suspended_bytes");
	device->suspended_host_bytes = read_number(folder, "suspended_host_bytes");
	device->suspended_disk_bytes = read_number(folder, "suspended_disk_bytes");
	read_traffic(folder, device->traffic, device_ways, CUMOOR_STATS_DEVICE_WAYS);
	read_lists(folder, device);
	return true;
}

static void read_client(const char *folder, struct process *process)
{
	struct cumoor_stats_area *area = &process->area;

	process->in_module = true;
	process->uid = read_number(folder, "uid");
	process->pinned_bytes =
		read_number(folder, "pinned_bytes") + read_number(folder, "charged_bytes");
	area->unaccounted_bytes = read_number(folder, "unaccounted_bytes");
	area->state = read_number(folder, "state");
	read_traffic(folder, area->traffic, host_ways, CUMOOR_STATS_HOST_WAYS);
	read_text(process->command, folder, "command");
	read_text(process->cgroup, folder, "cgroup");
	read_text(area->job, folder, "job");
	read_text(area->rank, folder, "rank");
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		area->device_mask |= (uint32_t)read_device(folder, i, &area->devices[i]) << i;
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i))
			read_places(folder, i, process->places.devices[i]);
	/* Last, so that it is 0 if the client ended meanwhile. */
	process->pid = (int)read_number(folder, "pid");
}

struct machine machine_read(void)
{
	const char *folder = CUMOOR_SYSFS_PATH;
	uint64_t unaccounted = read_number(folder, "unaccounted_bytes");

	return (struct machine){
		.has_module = !access(CLIENTS, F_OK),
		.pinned_bytes = read_number(folder, "pinned_bytes") +
				read_number(folder, "charged_bytes") + unaccounted,
		.unaccounted_bytes = unaccounted,
		.refusals = read_number(folder, "refusals"),
	};
}

static bool is_hidden(const char *folder)
{
	int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return errno == EACCES;
	close(fd);
	return false;
}

void clients_read(struct processes *processes)
{
	DIR *clients = opendir(CLIENTS);
	const struct dirent *entry;

	if (!clients)
		return;
	processes->machine = machine_read();
	while ((entry = readdir(clients))) {
		struct process process = { 0 };
		char folder[FOLDER_SIZE - 32];

		if (entry->d_name[0] == '.')
			continue;
		snprintf(folder, sizeof(folder), CLIENTS "/%s", entry->d_name);
		if (is_hidden(folder))
			processes->machine.hidden_clients++;
		else
			read_client(folder, &process);
		if (process.pid)
			*process_add(processes) = process;
	}
	closedir(clients);
}
