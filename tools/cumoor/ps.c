// SPDX-License-Identifier: MIT
/* cumoor ps */

#include <string.h>

#include "common/command.h"
#include "monitor/processes.h"

static void keep_job(struct process *items, size_t *count, const char *job)
{
	size_t kept = 0;

	for (size_t i = 0; i < *count; i++)
		if (process_in_job(&items[i], job))
			items[kept++] = items[i];
	*count = kept;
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

static json_t *text_or_null(const char *text)
{
	return *text ? json_text(text) : json_null();
}

static json_t *describe_card_uses(const struct process *process)
{
	json_t *cards = json_array();

	for (int i = 0; i < process->card_count; i++) {
		const struct card_use *use = &process->cards[i];

		if (*use->pci)
			json_array_append_new(cards,
					      json_pack("{si so so}", "card", use->number, "pci",
							json_text(use->pci), "other_bytes",
							bytes_or_null(use->other_bytes)));
	}
	return cards;
}

/* What is known of any process, covered or not. */
static json_t *describe_who(const struct process *process)
{
	return json_pack("{si so so so so so sb so so}", "pid", process->pid, "uid",
			 process->uid == UNKNOWN_UID ? json_null() : json_integer(process->uid),
			 "command", json_text(process->command), "command_line",
			 json_text(process->command_line), "cgroup", text_or_null(process->cgroup),
			 "job", text_or_null(process->area.job), "job_from_cgroup",
			 process->job_is_cgroups, "other_bytes",
			 bytes_or_null(process->other_bytes), "cards", describe_card_uses(process));
}

static json_t *describe(const struct process *process)
{
	const struct cumoor_stats_area *area = &process->area;
	json_t *object = describe_who(process), *devices = json_array(), *figures;
	int rank = process_rank(process);

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i))
			json_array_append_new(devices, describe_device(process, i));
	figures = json_pack("{ss sI so sI sI so sI sI sI sb so so}", "state",
			    process_state_name(process), "suspended_bytes",
			    (json_int_t)process->suspended_bytes, "rank",
			    rank < 0 ? json_null() : json_integer(rank), "used_bytes",
			    (json_int_t)process->used_bytes, "reserved_bytes",
			    (json_int_t)process->reserved_bytes, "limit_bytes",
			    bytes_or_null(process_limit(process)), "managed_bytes",
			    (json_int_t)process->managed_bytes, "pinned_bytes",
			    (json_int_t)process->pinned_bytes, "unaccounted_bytes",
			    (json_int_t)process->unaccounted_bytes, "module", process->in_module,
			    "devices", devices, "traffic",
			    describe_traffic(area->traffic, host_ways, CUMOOR_STATS_HOST_WAYS));
	json_object_update(object, figures);
	json_decref(figures);
	return object;
}

static json_t *describe_uncovered(const struct processes *processes)
{
	json_t *list = json_array();

	for (size_t i = 0; i < processes->uncovered_count; i++) {
		json_t *object = describe_who(&processes->uncovered[i]);

		json_object_set_new(object, "hidden",
				    json_boolean(processes->uncovered[i].coverage == HIDDEN));
		json_array_append_new(list, object);
	}
	return list;
}

static json_t *describe_cards(const struct processes *processes)
{
	json_t *list = json_array();

	for (size_t i = 0; i < processes->card_count; i++) {
		const struct card *card = &processes->cards[i];

		json_array_append_new(
			list, json_pack("{so so so so sI}", "pci", text_or_null(card->pci), "name",
					text_or_null(card->name), "total_bytes",
					bytes_or_null(card->total_bytes ?: UNKNOWN_BYTES),
					"taken_bytes", bytes_or_null(card->taken_bytes),
					"reserved_bytes", (json_int_t)card->reserved_bytes));
	}
	return list;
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
	json_t *result =
		json_pack("{so so so so}", "processes", list, "uncovered",
			  describe_uncovered(processes), "cards", describe_cards(processes),
			  "machine", describe_machine(&processes->machine));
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
	cards_print(stdout, processes);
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
	if (job) {
		keep_job(processes.items, &processes.count, job);
		keep_job(processes.uncovered, &processes.uncovered_count, job);
	}
	if (sort)
		processes_sort(&processes, sort_key_argument(sort));
	if (json)
		print_as_json(&processes, job);
	else
		print_as_table(&processes, job, details);
	processes_free(&processes);
	return 0;
}

const struct command ps_command = {
	"ps",
	"list the cards, and the processes that hold memory",
	"[OPTIONS]\n"
	"\n"
	"List each card, and each process's device memory, limit and pinned memory.\n"
	"OTHER is what NVML counts beyond that: contexts, modules and libraries, and\n"
	"all that a process holds if cumoor does not cover it.\n"
	"You see your own processes. Root sees all, and the kernel module's monitoring\n"
	"group sees all of the module's clients.\n"
	"\n"
	"  --job ID          only that job's or cgroup's processes, and their sum\n"
	"  --sort pinned     put the most pinned memory first\n"
	"  --sort reserved   put the most device memory first\n"
	"  --details         also each device, its tags, places and largest blocks\n"
	"  --json            print one JSON object, with all details\n"
	"\n"
	"Example: cumoor ps --job 4411 --details\n",
	run,
};
