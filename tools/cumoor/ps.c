// SPDX-License-Identifier: MIT
/* cumoor ps */

#include <string.h>

#include "common/command.h"
#include "monitor/processes.h"

static void keep_job(struct processes *processes, const char *job)
{
	size_t kept = 0;

	for (size_t i = 0; i < processes->count; i++)
		if (process_in_job(&processes->items[i], job))
			processes->items[kept++] = processes->items[i];
	processes->count = kept;
}

static json_t *describe_tags(const struct cumoor_stats_device *device)
{
	json_t *tags = json_array();

	for (int i = 0; i < CUMOOR_STATS_TAGS && device->tags[i].bytes; i++)
		json_array_append_new(tags,
				      json_pack("{so sI}", "tag", json_text(device->tags[i].name),
						"bytes", (json_int_t)device->tags[i].bytes));
	return tags;
}

static json_t *describe_places(const struct cumoor_stats_place *places)
{
	json_t *all = json_array();

	for (int i = 0; i < CUMOOR_STATS_PLACES && places[i].bytes; i++)
		json_array_append_new(all,
				      json_pack("{so sI sI}", "place", json_text(places[i].name),
						"bytes", (json_int_t)places[i].bytes, "blocks",
						(json_int_t)places[i].blocks));
	return all;
}

static json_t *describe_blocks(const struct cumoor_stats_device *device,
			       const struct cumoor_stats_place *places)
{
	json_t *blocks = json_array();

	for (int i = 0; i < CUMOOR_STATS_BLOCKS && device->blocks[i].bytes; i++)
		json_array_append_new(
			blocks, json_pack("{so so sI sf}", "tag", json_text(device->blocks[i].tag),
					  "place", json_text(block_place(places, i)), "bytes",
					  (json_int_t)device->blocks[i].bytes, "age_seconds",
					  block_age(&device->blocks[i])));
	return blocks;
}

static json_t *describe_traffic(const struct cumoor_stats_traffic *traffic,
				const char *const *names, int ways)
{
	json_t *all = json_object();

	for (int i = 0; i < ways; i++)
		json_object_set_new(all, names[i],
				    json_pack("{sI sf}", "bytes", (json_int_t)traffic[i].bytes,
					      "seconds", (double)traffic[i].ns * 1e-9));
	return all;
}

static json_t *describe_device(const struct process *process, int index)
{
	const struct cumoor_stats_device *device = &process->area.devices[index];
	const struct cumoor_stats_place *places = process->places.devices[index];

	return json_pack("{si so sI sI sI sI sI sI sI so so so so}", "index", index, "pci",
			 json_text(device->pci), "used_bytes", (json_int_t)device->used_bytes,
			 "reserved_bytes", (json_int_t)device->reserved_bytes, "peak_used_bytes",
			 (json_int_t)device->peak_used_bytes, "peak_reserved_bytes",
			 (json_int_t)device->peak_reserved_bytes, "limit_bytes",
			 (json_int_t)device->limit_bytes, "overflow_bytes",
			 (json_int_t)device->overflow_bytes, "managed_bytes",
			 (json_int_t)device->managed_bytes, "tags", describe_tags(device), "places",
			 describe_places(places), "blocks", describe_blocks(device, places),
			 "traffic",
			 describe_traffic(device->traffic, device_ways, CUMOOR_STATS_DEVICE_WAYS));
}

static json_t *bytes_or_null(uint64_t bytes)
{
	return bytes == UNKNOWN_BYTES ? json_null() : json_integer((json_int_t)bytes);
}

static json_t *describe_cards(const struct process *process)
{
	json_t *cards = json_array();

	for (int i = 0; i < process->card_count; i++)
		json_array_append_new(cards,
				      json_pack("{so so}", "pci", json_text(process->cards[i].pci),
						"other_bytes",
						bytes_or_null(process->cards[i].other_bytes)));
	return cards;
}

static json_t *describe(const struct process *process)
{
	const struct cumoor_stats_area *area = &process->area;
	json_t *devices = json_array();
	int rank = process_rank(process);

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i))
			json_array_append_new(devices, describe_device(process, i));
	return json_pack("{si sI so so so sI sI so sI sI sI sb so so so}", "pid", process->pid,
			 "uid", (json_int_t)process->uid, "command", json_text(process->command),
			 "job", *area->job ? json_text(area->job) : json_null(), "rank",
			 rank < 0 ? json_null() : json_integer(rank), "used_bytes",
			 (json_int_t)process->used_bytes, "reserved_bytes",
			 (json_int_t)process->reserved_bytes, "other_bytes",
			 bytes_or_null(process->other_bytes), "managed_bytes",
			 (json_int_t)process->managed_bytes, "pinned_bytes",
			 (json_int_t)process->pinned_bytes, "unaccounted_bytes",
			 (json_int_t)process->unaccounted_bytes, "module", process->in_module,
			 "devices", devices, "cards", describe_cards(process), "traffic",
			 describe_traffic(area->traffic, host_ways, CUMOOR_STATS_HOST_WAYS));
}

static json_t *describe_machine(const struct machine *machine)
{
	if (!machine->has_module)
		return json_null();
	return json_pack("{sI sI sI}", "pinned_bytes", (json_int_t)machine->pinned_bytes,
			 "unaccounted_bytes", (json_int_t)machine->unaccounted_bytes,
			 "hidden_clients", (json_int_t)machine->hidden_clients);
}

static void print_as_json(const struct processes *processes, const char *job)
{
	json_t *list = json_array();
	json_t *result = json_pack("{so so}", "processes", list, "machine",
				   describe_machine(&processes->machine));
	struct total total = processes_total(processes);

	for (size_t i = 0; i < processes->count; i++)
		json_array_append_new(list, describe(&processes->items[i]));
	if (job)
		json_object_set_new(result, "total",
				    json_pack("{so sI sI sI sI}", "job", json_text(job),
					      "used_bytes", (json_int_t)total.used_bytes,
					      "reserved_bytes", (json_int_t)total.reserved_bytes,
					      "managed_bytes", (json_int_t)total.managed_bytes,
					      "pinned_bytes", (json_int_t)total.pinned_bytes));
	print_json(result);
}

static void print_as_table(const struct processes *processes, const char *job, bool details)
{
	struct total total = processes_total(processes);

	processes_print(stdout, processes, details ? SHOW_DETAILS | SHOW_TRAFFIC : 0);
	if (!job)
		return;
	fputs("Job ", stdout);
	print_safely(stdout, job);
	printf(" on this machine: %zu process(es), %s used, %s reserved, %s pinned\n",
	       processes->count, SIZE(total.used_bytes), SIZE(total.reserved_bytes),
	       SIZE(total.pinned_bytes));
}

static enum sort_key sort_key_argument(const char *text)
{
	if (!strcmp(text, "pinned"))
		return BY_PINNED;
	if (!strcmp(text, "reserved"))
		return BY_RESERVED;
	usage_error("--sort: \"%s\" is neither pinned nor reserved", text);
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "details", no_argument, NULL, 'd' },
						 { "job", required_argument, NULL, 'b' },
						 { "sort", required_argument, NULL, 's' },
						 { 0 } };
	bool json = false, details = false;
	struct processes processes;
	const char *job = NULL, *sort = NULL;
	int option;

	while ((option = next_option(argc, argv, "", options)) != -1) {
		json |= option == 'j';
		details |= option == 'd';
		if (option == 'b')
			job = optarg;
		if (option == 's')
			sort = optarg;
	}
	no_more_arguments(argc, argv);
	if (job && !*job)
		usage_error("--job needs a value");
	processes_read(&processes);
	if (job)
		keep_job(&processes, job);
	if (sort)
		processes_sort(&processes, sort_key_argument(sort));
	if (json)
		print_as_json(&processes, job);
	else
		print_as_table(&processes, job, details);
	free(processes.items);
	return 0;
}

const struct command ps_command = {
	"ps",
	"list cumoor processes and the memory that they hold",
	"[OPTIONS]\n"
	"\n"
	"List each process's device memory, used and reserved, and its pinned memory.\n"
	"OTHER is what NVML counts beyond that: contexts, modules and libraries.\n"
	"You see your own processes. Root sees all, and the kernel module's monitoring\n"
	"group sees all of the module's clients.\n"
	"\n"
	"  --job ID          only that job's processes, and their sum\n"
	"  --sort pinned     put the most pinned memory first\n"
	"  --sort reserved   put the most device memory first\n"
	"  --details         also each device, its tags, places and largest blocks\n"
	"  --json            print one JSON object, with all details\n"
	"\n"
	"Example: cumoor ps --job 4411 --details\n",
	run,
};
