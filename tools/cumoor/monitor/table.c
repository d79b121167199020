// SPDX-License-Identifier: MIT
/* The table that `cumoor ps` and `cumoor top` show. */

#include <pwd.h>

#include "monitor/processes.h"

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

static void print_card(FILE *out, const struct card_use *card)
{
	fputs("        card ", out);
	print_safely(out, card->pci);
	if (card->other_bytes == UNKNOWN_BYTES)
		fputs(": other memory unknown\n", out);
	else
		fprintf(out, ": %s of other memory\n", SIZE(card->other_bytes));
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

static void print_below(FILE *out, const struct process *process, unsigned int show)
{
	const struct cumoor_stats_area *area = &process->area;
	char whose[16];

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		snprintf(whose, sizeof(whose), "device %d:", i);
		if (has_device(process, i) && show & SHOW_DETAILS)
			print_device(out, process, i);
		if (has_device(process, i) && show & SHOW_TRAFFIC)
			print_traffic(out, whose, area->devices[i].traffic, device_ways,
				      CUMOOR_STATS_DEVICE_WAYS);
	}
	for (int i = 0; i < process->card_count && show & SHOW_DETAILS; i++)
		print_card(out, &process->cards[i]);
	if (show & SHOW_TRAFFIC)
		print_traffic(out, "host:", area->traffic, host_ways, CUMOOR_STATS_HOST_WAYS);
}

static void print_process(FILE *out, const struct process *process, struct columns columns,
			  bool marked)
{
	const struct passwd *user = getpwuid(process->uid);
	char number[16];

	snprintf(number, sizeof(number), "%u", process->uid);
	fprintf(out, "%7d ", process->pid);
	print_column(out, user ? user->pw_name : number, 9);
	print_column(out, process->area.job, 10);
	print_column(out, process->area.rank, 4);
	fprintf(out, "%10s %10s ", SIZE(process->used_bytes), SIZE(process->reserved_bytes));
	if (columns.other)
		fprintf(out, "%10s ",
			process->other_bytes == UNKNOWN_BYTES ? "?" : SIZE(process->other_bytes));
	if (columns.managed)
		fprintf(out, "%10s ", process->managed_bytes ? SIZE(process->managed_bytes) : "-");
	fprintf(out, "%10s%c ", SIZE(process->pinned_bytes), marked ? '*' : ' ');
	print_safely(out, process->command);
	fputc('\n', out);
}

static void print_heading(FILE *out, struct columns columns)
{
	fprintf(out, "%7s %-9s %-10s %-4s %10s %10s ", "PID", "USER", "JOB", "RANK", "USED",
		"RESERVED");
	if (columns.other)
		fprintf(out, "%10s ", "OTHER");
	if (columns.managed)
		fprintf(out, "%10s ", "MANAGED");
	fprintf(out, "%10s  %s\n", "PINNED", "COMMAND");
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
