// SPDX-License-Identifier: MIT
/* The table that `cumoor ps` and `cumoor top` show. */

#include <pwd.h>
#include <string.h>

#include "monitor/processes.h"

/* Of a longer command, the start has the script, and the end has what a sweep varies. */
#define COMMAND_END 60

/* Those that are left out where they would say nothing. */
struct columns {
	bool other, managed;
};

static void print_column(FILE *out, const char *text, int width)
{
	int printed = print_safely(out, *text ? text : "-");

	fprintf(out, "%*s", printed < width ? width + 1 - printed : 1, "");
}

static void print_tag(FILE *out, const char *tag)
{
	print_safely(out, *tag ? tag : "(no tag)");
}

static void print_device(FILE *out, const struct process *process, int index)
{
	const struct cumoor_stats_device *device = &process->area.devices[index];
	const struct cumoor_stats_place *places = process->places.devices[index];

	fprintf(out, "        device %d: %s used (peak %s), %s reserved, limit %s", index,
		SIZE(device->used_bytes), SIZE(device->peak_used_bytes),
		SIZE(device->reserved_bytes), SIZE(device->limit_bytes));
	if (device->managed_bytes)
		fprintf(out, "; %s managed", SIZE(device->managed_bytes));
	fputc('\n', out);
	for (int i = 0; i < CUMOOR_STATS_TAGS && device->tags[i].bytes; i++) {
		fprintf(out, "          tag   %10s  ", SIZE(device->tags[i].bytes));
		print_tag(out, device->tags[i].name);
		fputc('\n', out);
	}
	for (int i = 0; i < CUMOOR_STATS_PLACES && places[i].bytes; i++) {
		fprintf(out, "          place %10s  ", SIZE(places[i].bytes));
		print_safely(out, places[i].name);
		fprintf(out, ", %llu block%s\n", places[i].blocks,
			places[i].blocks == 1 ? "" : "s");
	}
	for (int i = 0; i < CUMOOR_STATS_BLOCKS && device->blocks[i].bytes; i++) {
		fprintf(out, "          block %10s  ", SIZE(device->blocks[i].bytes));
		print_tag(out, device->blocks[i].tag);
		fprintf(out, ", %.0f s old%s", block_age(&device->blocks[i]),
			*block_place(places, i) ? ", from " : "");
		print_safely(out, block_place(places, i));
		fputc('\n', out);
	}
}

static void print_card_use(FILE *out, const struct card_use *card)
{
	fputs("        card ", out);
	print_safely(out, card->pci);
	if (card->other_bytes == UNKNOWN_BYTES)
		fputs(": other memory unknown\n", out);
	else
		fprintf(out, ": %s of other memory\n", SIZE(card->other_bytes));
}

static void print_detail(FILE *out, const char *name, const char *text)
{
	if (!*text)
		return;
	fprintf(out, "        %s: ", name);
	print_safely(out, text);
	fputc('\n', out);
}

static void print_traffic(FILE *out, const char *whose, const struct cumoor_stats_traffic *traffic,
			  const char *const *names, int ways)
{
	for (int i = 0; i < ways; i++)
		if (traffic[i].bytes)
			fprintf(out, "        %-10s %-14s %10s in %8.3f s, %6.2f GB/s\n", whose,
				names[i], SIZE(traffic[i].bytes), (double)traffic[i].ns * 1e-9,
				(double)traffic[i].bytes / (double)larger(traffic[i].ns, 1));
}

/* A process that is running may have suspended some of its own memory. */
static void print_suspension(FILE *out, const struct process *process)
{
	uint64_t on_disk = 0;

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		on_disk +=
			has_device(process, i) ? process->area.devices[i].suspended_disk_bytes : 0;
	fprintf(out, "        %s: %s is off the card", process_state_name(process),
		SIZE(process->suspended_bytes));
	if (on_disk)
		fprintf(out, ", %s of it on disk", SIZE(on_disk));
	if (process->area.state == CUMOOR_STATS_SUSPENDED)
		fprintf(out, "; still on it are %s of allocations, and the context (%s)",
			SIZE(process->reserved_bytes),
			process->other_bytes == UNKNOWN_BYTES ? "size unknown"
							      : SIZE(process->other_bytes));
	fputc('\n', out);
}

static void print_below(FILE *out, const struct process *process, unsigned int show)
{
	const struct cumoor_stats_area *area = &process->area;
	char whose[16];

	if (area->state || process->suspended_bytes)
		print_suspension(out, process);
	if (show & SHOW_DETAILS) {
		print_detail(out, "command", process->command_line);
		print_detail(out, "cgroup", process->cgroup);
	}
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		snprintf(whose, sizeof(whose), "device %d:", i);
		if (has_device(process, i) && show & SHOW_DETAILS)
			print_device(out, process, i);
		if (has_device(process, i) && show & SHOW_TRAFFIC)
			print_traffic(out, whose, area->devices[i].traffic, device_ways,
				      CUMOOR_STATS_DEVICE_WAYS);
	}
	for (int i = 0; i < process->card_count && show & SHOW_DETAILS; i++)
		if (*process->cards[i].pci)
			print_card_use(out, &process->cards[i]);
	if (show & SHOW_TRAFFIC)
		print_traffic(out, "host:", area->traffic, host_ways, CUMOOR_STATS_HOST_WAYS);
}

/* Without the program's folder, and without the middle if it is long. */
static void print_command(FILE *out, const char *line)
{
	const char *slash = memrchr(line, '/', strcspn(line, " "));
	const char *text = slash ? slash + 1 : line;
	size_t length = strlen(text);
	char shown[2 * COMMAND_END + sizeof(" ... ")];

	if (length < sizeof(shown))
		memcpy(shown, text, length + 1);
	else
		snprintf(shown, sizeof(shown), "%.*s ... %s", COMMAND_END, text,
			 text + length - COMMAND_END);
	print_safely(out, shown);
}

static void print_who(FILE *out, const struct process *process)
{
	const struct passwd *user = getpwuid(process->uid);
	char text[ARRAY_SIZE(process->cards) * 12] = "";

	if (process->uid != UNKNOWN_UID)
		snprintf(text, sizeof(text), "%u", process->uid);
	fprintf(out, "%7d ", process->pid);
	print_column(out, user ? user->pw_name : text, 9);
	print_column(out, process->area.job, 10);
	print_column(out, process->area.rank, 4);
	*text = '\0';
	for (int i = 0; i < process->card_count; i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%d", i ? "," : "",
			 process->cards[i].number);
	print_column(out, text, 4);
}

static void print_figure(FILE *out, bool known, uint64_t bytes)
{
	fprintf(out, "%10s ", known ? SIZE(bytes) : "-");
}

static void print_process(FILE *out, const struct process *process, struct columns columns,
			  bool marked)
{
	static const char *const marks[] = { "", "[not covered] ", "[hidden] " };
	bool covered = process->coverage == COVERED;

	print_who(out, process);
	print_figure(out, covered, process->used_bytes);
	print_figure(out, covered, process->reserved_bytes);
	print_figure(out, process_limit(process) != UNKNOWN_BYTES, process_limit(process));
	if (columns.other)
		fprintf(out, "%10s ",
			process->other_bytes == UNKNOWN_BYTES ? "?" : SIZE(process->other_bytes));
	if (columns.managed)
		print_figure(out, process->managed_bytes, process->managed_bytes);
	fprintf(out, "%10s%c %s", covered ? SIZE(process->pinned_bytes) : "-", marked ? '*' : ' ',
		marks[process->coverage]);
	print_command(out, process->command_line);
	fputc('\n', out);
}

static void print_heading(FILE *out, struct columns columns)
{
	fprintf(out, "%7s %-9s %-10s %-4s %-4s %10s %10s %10s ", "PID", "USER", "JOB", "RANK",
		"CARD", "USED", "RESERVED", "LIMIT");
	if (columns.other)
		fprintf(out, "%10s ", "OTHER");
	if (columns.managed)
		fprintf(out, "%10s ", "MANAGED");
	fprintf(out, "%10s  %s\n", "PINNED", "COMMAND");
}

void cards_print(FILE *out, const struct processes *processes)
{
	for (size_t i = 0; i < processes->card_count; i++) {
		const struct card *card = &processes->cards[i];

		fprintf(out, "Card %zu (", i);
		print_safely(out, card->name);
		fputs(*card->name && *card->pci ? " at " : "", out);
		print_safely(out, *card->name || *card->pci ? card->pci : "NVML gives no answer");
		fputs("): ", out);
		if (card->total_bytes)
			fprintf(out, "%s in all, ", SIZE(card->total_bytes));
		if (card->taken_bytes != UNKNOWN_BYTES)
			fprintf(out, "%s taken, ", SIZE(card->taken_bytes));
		fprintf(out, "%s reserved through cumoor\n", SIZE(card->reserved_bytes));
	}
}

void processes_print(FILE *out, const struct processes *processes, unsigned int show)
{
	const struct machine *machine = &processes->machine;
	struct columns columns = { processes->on_cards, processes_total(processes).managed_bytes };
	bool any_marked = false;

	print_heading(out, columns);
	for (size_t i = 0; i < processes->count; i++) {
		const struct process *process = &processes->items[i];
		bool marked = machine->has_module && process->unaccounted_bytes;

		print_process(out, process, columns, marked);
		print_below(out, process, show);
		any_marked |= marked;
	}
	for (size_t i = 0; i < processes->uncovered_count; i++) {
		print_process(out, &processes->uncovered[i], columns, false);
		print_below(out, &processes->uncovered[i], show);
	}
	if (processes->foreign_pids)
		fputs("Not shown: NVML's processes, since this is not the machine's own pid "
		      "namespace.\n",
		      out);
	if (any_marked)
		fputs("* has unaccounted bytes: pinned past the memlock limit, or with no access to "
		      "the module\n",
		      out);
	if (machine->hidden_clients)
		fprintf(out,
			"Not shown: %zu client(s) of other users, which only root and the monitoring "
			"group may see.\nAll clients together have pinned %s.\n",
			machine->hidden_clients, SIZE(machine->pinned_bytes));
}
