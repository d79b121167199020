// SPDX-License-Identifier: MIT
/* The table that `cumoor ps` and `cumoor top` show. */

#include <pwd.h>

#include "processes.h"

static void print_column(FILE *out, const char *text, int width)
{
	int printed = print_safely(out, *text ? text : "-");

	fprintf(out, "%*s", printed < width ? width + 1 - printed : 1, "");
}

static void print_tag(FILE *out, const char *tag)
{
	print_safely(out, *tag ? tag : "(no tag)");
}

static void print_device(FILE *out, const struct cumoor_stats_device *device, int index)
{
	fprintf(out, "        device %d: %s used (peak %s), %s reserved, limit %s\n", index,
		SIZE(device->used_bytes), SIZE(device->peak_used_bytes),
		SIZE(device->reserved_bytes), SIZE(device->limit_bytes));
	for (int i = 0; i < CUMOOR_STATS_TAGS && device->tags[i].bytes; i++) {
		fprintf(out, "          tag   %10s  ", SIZE(device->tags[i].bytes));
		print_tag(out, device->tags[i].name);
		fputc('\n', out);
	}
	for (int i = 0; i < CUMOOR_STATS_BLOCKS && device->blocks[i].bytes; i++) {
		fprintf(out, "          block %10s  ", SIZE(device->blocks[i].bytes));
		print_tag(out, device->blocks[i].tag);
		fprintf(out, ", %.0f s old\n", block_age(&device->blocks[i]));
	}
}

static void print_process(FILE *out, const struct process *process, bool details)
{
	const struct passwd *user = getpwuid(process->uid);
	char number[16];

	snprintf(number, sizeof(number), "%u", process->uid);
	fprintf(out, "%7d ", process->pid);
	print_column(out, user ? user->pw_name : number, 9);
	print_column(out, process->area.job, 10);
	print_column(out, process->area.rank, 4);
	fprintf(out, "%10s %10s %10s%c ", SIZE(process->used_bytes), SIZE(process->reserved_bytes),
		SIZE(process->pinned_bytes),
		process->in_module && process->area.unaccounted_bytes ? '*' : ' ');
	print_safely(out, process->command);
	fputc('\n', out);
	for (int i = 0; details && i < CUMOOR_STATS_DEVICES; i++)
		if (has_device(process, i))
			print_device(out, &process->area.devices[i], i);
}

void processes_print(FILE *out, const struct processes *processes, bool details)
{
	bool unaccounted = false;

	fprintf(out, "%7s %-9s %-10s %-4s %10s %10s %10s  %s\n", "PID", "USER", "JOB", "RANK",
		"USED", "RESERVED", "PINNED", "COMMAND");
	for (size_t i = 0; i < processes->count; i++) {
		print_process(out, &processes->items[i], details);
		unaccounted |=
			processes->items[i].in_module && processes->items[i].area.unaccounted_bytes;
	}
	if (unaccounted)
		fputs("* partly unaccounted: pinned past the memlock limit, not through the module\n",
		      out);
}
