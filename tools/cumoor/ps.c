// SPDX-License-Identifier: MIT
/* cumoor ps */

#include "processes.h"

static json_t *describe_tags(const struct cumoor_stats_device *device)
{
	json_t *tags = json_array();

	for (int i = 0; i < CUMOOR_STATS_TAGS && device->tags[i].bytes; i++)
		json_array_append_new(tags,
				      json_pack("{so sI}", "tag", json_text(device->tags[i].name),
						"bytes", (json_int_t)device->tags[i].bytes));
	return tags;
}

static json_t *describe_blocks(const struct cumoor_stats_device *device)
{
	json_t *blocks = json_array();

	for (int i = 0; i < CUMOOR_STATS_BLOCKS && device->blocks[i].bytes; i++)
		json_array_append_new(
			blocks, json_pack("{so sI sf}", "tag", json_text(device->blocks[i].tag),
					  "bytes", (json_int_t)device->blocks[i].bytes,
					  "age_seconds", block_age(&device->blocks[i])));
	return blocks;
}

static json_t *describe_device(const struct cumoor_stats_device *device, int index)
{
	return json_pack("{si so sI sI sI sI sI sI so so}", "index", index, "pci",
			 json_text(device->pci), "used_bytes", (json_int_t)device->used_bytes,
			 "reserved_bytes", (json_int_t)device->reserved_bytes, "peak_used_bytes",
			 (json_int_t)device->peak_used_bytes, "peak_reserved_bytes",
			 (json_int_t)device->peak_reserved_bytes, "limit_bytes",
			 (json_int_t)device->limit_bytes, "overflow_bytes",
			 (json_int_t)device->overflow_bytes, "tags", describe_tags(device),
			 "blocks", describe_blocks(device));
}

static json_t *describe(const struct process *process)
{
	const struct cumoor_stats_area *area = &process->area;
	json_t *devices = json_array();
	int rank = process_rank(process);

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i))
			json_array_append_new(devices, describe_device(&area->devices[i], i));
	return json_pack("{si sI so so so sI sI sI sI sb so}", "pid", process->pid, "uid",
			 (json_int_t)process->uid, "command", json_text(process->command), "job",
			 *area->job ? json_text(area->job) : json_null(), "rank",
			 rank < 0 ? json_null() : json_integer(rank), "used_bytes",
			 (json_int_t)process->used_bytes, "reserved_bytes",
			 (json_int_t)process->reserved_bytes, "pinned_bytes",
			 (json_int_t)process->pinned_bytes, "unaccounted_bytes",
			 (json_int_t)area->unaccounted_bytes, "module", process->in_module,
			 "devices", devices);
}

static void print_as_json(const struct processes *processes)
{
	json_t *list = json_array();

	for (size_t i = 0; i < processes->count; i++)
		json_array_append_new(list, describe(&processes->items[i]));
	print_json(json_pack("{so}", "processes", list));
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "details", no_argument, NULL, 'd' },
						 { 0 } };
	bool json = false, details = false;
	struct processes processes;
	int option;

	while ((option = next_option(argc, argv, "", options)) != -1) {
		json |= option == 'j';
		details |= option == 'd';
	}
	no_more_arguments(argc, argv);
	processes_read(&processes);
	if (json)
		print_as_json(&processes);
	else
		processes_print(stdout, &processes, details);
	free(processes.items);
	return 0;
}

const struct command ps_command = {
	"ps",
	"list cumoor processes and the memory that they hold",
	"[OPTIONS]\n"
	"\n"
	"List each process's device memory, used and reserved, and its pinned memory.\n"
	"Without the kernel module this shows only processes that you may inspect.\n"
	"\n"
	"  --details   also each device, its tags and its largest blocks\n"
	"  --json      print one JSON object, with all details\n",
	run,
};
