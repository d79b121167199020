// SPDX-License-Identifier: MIT
/* cumoor metrics */

#include <inttypes.h>
#include <string.h>

#include "common/budgets.h"
#include "common/command.h"
#include "monitor/processes.h"

#define FIGURE(name, help)                                              \
	{                                                               \
#name, help, offsetof(struct cumoor_stats_device, name) \
	}

static const struct {
	const char *name, *help;
	size_t offset;
} figures[] = {
	FIGURE(used_bytes, "Device memory in live blocks."),
	FIGURE(reserved_bytes, "Device memory held from the driver."),
	FIGURE(peak_used_bytes, "The most device memory that was in live blocks."),
	FIGURE(peak_reserved_bytes, "The most device memory that was held from the driver."),
	FIGURE(limit_bytes, "The most device memory that the pool may hold."),
	FIGURE(overflow_bytes, "Host memory that backs device addresses."),
	FIGURE(managed_bytes, "Managed memory, which is in no other figure."),
};

/* UTF-8 with no control characters; malloc'ed. */
static char *label_text(const char *value)
{
	json_t *valid = json_text(value);
	char *text = allocate(json_string_length(valid) + 1, 1), *end = text;

	for (const char *p = json_string_value(valid); *p;) {
		size_t control = control_length(p);

		*end++ = (char)(control ? '?' : *p);
		p += control ? control : 1;
	}
	json_decref(valid);
	return text;
}

static void print_label(const char *name, const char *value)
{
	char *text = label_text(value);

	printf(",%s=\"", name);
	for (const char *p = text; *p; p++)
		printf("%s%c", *p == '"' || *p == '\\' ? "\\" : "", *p);
	putchar('"');
	free(text);
}

static void begin_family(const char *prefix, const char *name, const char *help)
{
	printf("# HELP cumoor_%s%s %s\n# TYPE cumoor_%s%s %s\n", prefix, name, help, prefix, name,
	       strstr(name, "_total") ? "counter" : "gauge");
}

/* Prometheus keeps "job" for the scraper's own use. */
static void begin_sample(const char *prefix, const char *name, const struct process *process,
			 int device)
{
	printf("cumoor_%s%s{pid=\"%d\",uid=\"%u\"", prefix, name, process->pid, process->uid);
	print_label("command", process->command);
	print_label("job_id", process->area.job);
	print_label("rank", process->area.rank);
	if (device < 0)
		return;
	printf(",device=\"%d\"", device);
	print_label("pci", process->area.devices[device].pci);
}

static void end_sample(uint64_t value)
{
	printf("} %" PRIu64 "\n", value);
}

static void print_sole_sample(const char *name, const char *help, uint64_t value)
{
	begin_family("", name, help);
	printf("cumoor_%s %" PRIu64 "\n", name, value);
}

static void print_machine(const struct machine *machine)
{
	print_sole_sample("machine_pinned_bytes",
			  "Host memory that all of the module's clients pin.",
			  machine->pinned_bytes);
	print_sole_sample("machine_unaccounted_bytes",
			  "The part of the clients' pinned memory that the module does not count.",
			  machine->unaccounted_bytes);
	print_sole_sample("hidden_clients", "Clients that the user who ran this may not read.",
			  machine->hidden_clients);
	print_sole_sample("machine_refusals_total", "Pins and charges that budgets have refused.",
			  machine->refusals);
}

/* Of two whose names print alike, only the older is given. */
static void print_budgets(const json_t *budgets, const char *key, const char *name,
			  const char *help)
{
	json_t *seen = json_object(), *budget;
	size_t i;

	begin_family("budget_", name, help);
	json_array_foreach(budgets, i, budget) {
		const char *cgroup = budget_text(budget, "cgroup");
		const char *card = budget_text(budget, "card");
		json_t *value = json_object_get(budget, key);
		json_t *series = json_sprintf("%s %s", card, cgroup);

		if (json_is_integer(value) && !json_object_get(seen, json_string_value(series))) {
			printf("cumoor_budget_%s{kind=\"%s\"", name,
			       strcmp(card, "pinned") ? "device" : "pinned");
			print_label("cgroup", cgroup);
			print_label("card", card);
			end_sample(json_integer_value(value));
		}
		json_object_set_new(seen, json_string_value(series), json_true());
		json_decref(series);
	}
	json_decref(seen);
}

static void print_all_budgets(void)
{
	json_t *budgets = budgets_read();

	print_budgets(budgets, "limit_bytes", "limit_bytes", "A budget's size, if it has one.");
	print_budgets(budgets, "share_ppm", "share_ppm", "A budget, in millionths of a card.");
	print_budgets(budgets, "used_bytes", "used_bytes", "What counts against a budget.");
	print_budgets(budgets, "peak_bytes", "peak_bytes",
		      "The most that counted against a budget.");
	print_budgets(budgets, "refusals", "refusals_total", "What a budget has refused.");
	json_decref(budgets);
}

/* Only NVML's, since a process may claim any card. */
static void print_cards(const struct processes *processes, bool taken)
{
	const char *name = taken ? "taken_bytes" : "total_bytes";

	begin_family("card_", name,
		     taken ? "What all processes and the driver hold of a card."
			   : "A card's size.");
	for (size_t i = 0; i < processes->card_count; i++) {
		const struct card *card = &processes->cards[i];

		if (card->taken_bytes == UNKNOWN_BYTES)
			continue;
		printf("cumoor_card_%s{card=\"%zu\"", name, i);
		print_label("pci", card->pci);
		end_sample(taken ? card->taken_bytes : card->total_bytes);
	}
}

static void print_pinned(const struct processes *processes, bool unaccounted)
{
	const char *name = unaccounted ? "unaccounted_bytes" : "pinned_bytes";

	begin_family(
		"", name,
		unaccounted ? "The part of the pinned memory that the kernel module does not count."
			    : "Pinned host memory.");
	for (size_t i = 0; i < processes->count; i++) {
		const struct process *process = &processes->items[i];

		begin_sample("", name, process, -1);
		end_sample(unaccounted ? process->unaccounted_bytes : process->pinned_bytes);
	}
}

/* A figure that is unknown has no sample. */
static void print_card_uses(const struct process *process, const char *name)
{
	for (int i = 0; i < process->card_count; i++) {
		if (process->cards[i].other_bytes == UNKNOWN_BYTES)
			continue;
		begin_sample("card_", name, process, -1);
		print_label("pci", process->cards[i].pci);
		end_sample(process->cards[i].other_bytes);
	}
}

static void print_figure(const struct process *process, int index, size_t figure)
{
	const char *device = (const char *)&process->area.devices[index];

	begin_sample("device_", figures[figure].name, process, index);
	end_sample(*(const __u64 *)(device + figures[figure].offset));
}

/* One series twice would spoil the whole scrape, so names that print alike are summed. */
static void add_to_sums(json_t *sums, const char *name, uint64_t bytes)
{
	char *text = label_text(name);
	json_int_t before = json_integer_value(json_object_get(sums, text));

	json_object_set_new(sums, text, json_integer(before + (json_int_t)bytes));
	free(text);
}

/* Its largest tags, or its largest places. */
static void print_holders(const struct process *process, int index, size_t by_place)
{
	const struct cumoor_stats_tag *tags = process->area.devices[index].tags;
	const struct cumoor_stats_place *places = process->places.devices[index];
	json_t *sums = json_object(), *sum;
	const char *name;

	for (int i = 0; !by_place && i < CUMOOR_STATS_TAGS && tags[i].bytes; i++)
		add_to_sums(sums, tags[i].name, tags[i].bytes);
	for (int i = 0; by_place && i < CUMOOR_STATS_PLACES && places[i].bytes; i++)
		add_to_sums(sums, places[i].name, places[i].bytes);
	json_object_foreach(sums, name, sum) {
		begin_sample("device_", by_place ? "place_bytes" : "tag_bytes", process, index);
		print_label(by_place ? "place" : "tag", name);
		end_sample(json_integer_value(sum));
	}
	json_decref(sums);
}

static const char *traffic_name(bool time)
{
	return time ? "seconds_total" : "bytes_total";
}

/* With a negative @index, the process's own. */
static void print_traffic(const struct process *process, int index, size_t time)
{
	const struct cumoor_stats_area *area = &process->area;
	const struct cumoor_stats_traffic *traffic =
		index < 0 ? area->traffic : area->devices[index].traffic;

	for (int i = 0; i < (index < 0 ? CUMOOR_STATS_HOST_WAYS : CUMOOR_STATS_DEVICE_WAYS); i++) {
		begin_sample("traffic_", traffic_name(time), process, index);
		print_label("direction", index < 0 ? host_ways[i] : device_ways[i]);
		if (time)
			printf("} %.9f\n", (double)traffic[i].ns * 1e-9);
		else
			end_sample(traffic[i].bytes);
	}
}

static void for_each_device(const struct processes *processes,
			    void (*print)(const struct process *, int, size_t), size_t figure)
{
	for (size_t i = 0; i < processes->count; i++)
		for (int index = 0; index < CUMOOR_STATS_DEVICES; index++)
			if (has_device(&processes->items[i], index))
				print(&processes->items[i], index, figure);
}

static int run(int argc, char **argv)
{
	struct processes processes;

	next_option(argc, argv, "", (const struct option[]){ { 0 } });
	no_more_arguments(argc, argv);
	processes_read(&processes);
	print_sole_sample("processes", "Processes that use cumoor.", processes.count);
	if (processes.machine.has_module) {
		print_machine(&processes.machine);
		print_all_budgets();
	}
	print_pinned(&processes, false);
	print_pinned(&processes, true);
	for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
		begin_family("device_", figures[i].name, figures[i].help);
		for_each_device(&processes, print_figure, i);
	}
	begin_family("card_", "other_bytes", "Device memory that NVML counts and cumoor does not.");
	for (size_t i = 0; i < processes.count; i++)
		print_card_uses(&processes.items[i], "other_bytes");
	begin_family("card_", "uncovered_bytes",
		     "Device memory of a process that only NVML shows.");
	for (size_t i = 0; i < processes.uncovered_count; i++)
		print_card_uses(&processes.uncovered[i], "uncovered_bytes");
	print_cards(&processes, false);
	print_cards(&processes, true);
	begin_family("device_", "tag_bytes", "Device memory in the live blocks of one tag.");
	for_each_device(&processes, print_holders, false);
	begin_family("device_", "place_bytes",
		     "Device memory in the live blocks that one line or function allocated.");
	for_each_device(&processes, print_holders, true);
	for (int time = 0; time < 2; time++) {
		begin_family("traffic_", traffic_name(time),
			     time ? "The time that transfers took." : "What transfers have moved.");
		for_each_device(&processes, print_traffic, time);
		for (size_t i = 0; i < processes.count; i++)
			print_traffic(&processes.items[i], -1, time);
	}
	processes_free(&processes);
	return 0;
}

const struct command metrics_command = {
	"metrics",
	"print what `ps` shows in Prometheus's text format",
	"\n"
	"\n"
	"Print each process's memory and transfers in Prometheus's format.\n"
	"\n"
	"Example, for node_exporter's textfile collector, as the exporter's user:\n"
	"  umask 077 && cumoor metrics >cumoor.tmp && mv cumoor.tmp cumoor.prom\n",
	run,
};
