// SPDX-License-Identifier: MIT
/* cumoor report */

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "common/command.h"
#include "trace/chart.h"
#include "trace/holders.h"
#include "trace/replayer.h"

#define BLOCKS_LISTED 20
#define PLACES_LISTED 30
#define OTHERS (CHART_LAYERS - 1) /* the layer of all places that have none of their own */
#define CONTROL_PICTURES 0x2400	  /* Unicode's, for the characters below the space */

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	"<meta name=\"viewport\" content=\"width=device-width\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" "
	"content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	"<title>cumoor memory report</title>\n<style>\n"
	":root { color-scheme: light dark }\n"
	"body { font: 15px/1.5 system-ui, sans-serif; max-width: 960px; margin: 2em auto; "
	"padding: 0 1em }\n"
	"h1, td { overflow-wrap: anywhere } h1 { font-size: 1.4em } h2 { font-size: 1.1em }\n"
	"dl { display: flex; flex-wrap: wrap; gap: 0 3em } dt { opacity: .7 }\n"
	"dd { margin: 0; font-size: 1.4em }\n"
	"svg text { font-size: 13px; fill: currentColor } .grid { stroke: #8884 }\n"
	".peak { stroke: currentColor; stroke-dasharray: 3 }\n"
	"i, svg path { fill: var(--color); background: var(--color) }\n"
	".reserved { --color: #8883; shape-rendering: crispEdges }\n"
	"[class^=layer] { shape-rendering: crispEdges } .layer0 { --color: #2f6fd0 }\n"
	".layer1 { --color: #e8833a } .layer2 { --color: #2ca58d } .layer3 { --color: #d6455d }\n"
	".layer4 { --color: #8e6bd0 } .layer5 { --color: #e6c229 } .layer6 { --color: #62bfe8 }\n"
	".layer7 { --color: #96603c } .layer8 { --color: #8a8f98 }\n"
	"i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }\n"
	"table { border-collapse: collapse; width: 100% }\n"
	"th, td { padding: .2em .8em .2em 0; border-bottom: 1px solid #8884; text-align: right }\n"
	"th, td + td { white-space: nowrap } tr > :first-child { text-align: left; width: 50% }\n"
	".places td:first-child { padding-left: 1.2em } .places i { margin: 0 .4em 0 -1.2em }\n"
	"td:first-child { word-break: break-all }\n"
	".blocks tr > :nth-child(2) { text-align: left; white-space: normal }\n"
	"</style>\n";

struct entry {
	const char *tag, *place;
	uint64_t bytes;
	size_t blocks, line;
};

struct report {
	struct trace trace;
	const char *limit;
	bool recorded; /* else @replayer tells what is reserved */
	struct replayer replayer;
	struct holders holders;
	struct sample sample; /* after the latest event */
	struct chart *chart;
	double peak_x;
	uint64_t peak_reserved;
	struct entry *live; /* by block number, up to the peak */
	FILE *out;
};

/* Tags, places and paths are the user's text, and must stay text. */
static void write_text(FILE *out, const char *text)
{
	json_t *valid = json_text(text);

	for (const char *p = json_string_value(valid); *p; p += larger(control_length(p), 1)) {
		if (strchr("<>&\"'", *p))
			fprintf(out, "&#%d;", *p);
		else if ((unsigned char)*p < ' ')
			fprintf(out, "&#%d;", CONTROL_PICTURES + *p);
		else if (control_length(p))
			fputs("&#xfffd;", out);
		else
			putc(*p, out);
	}
	json_decref(valid);
}

/* The pool places blocks alike on every platform, so this needs no GPU. */
static void replay_open(struct report *report)
{
	const struct trace *trace = &report->trace;
	struct cumoor_device *dev;

	check(cumoor_configure("CUMOOR_PLATFORM", "host"));
	check(cumoor_configure("CUMOOR_HOST_MEMORY", "1T"));
	check(cumoor_configure("CUMOOR_DEVICES", "0"));
	check(cumoor_configure("CUMOOR_POISON", "off"));
	check(cumoor_configure("CUMOOR_LEAKS", "off"));
	check(cumoor_device_get(0, &dev));
	if (report->limit)
		check(cumoor_limit_set(dev, limit_argument(report->limit, trace)));
	replayer_open(&report->replayer, trace, dev, true);
}

/* Event @i of the window. */
static void follow_event(struct report *report, size_t i)
{
	const struct trace *trace = &report->trace;
	const struct trace_event *event = &trace->events[i];
	const struct trace_note *note = &trace->notes[i];
	struct sample *sample = &report->sample;
	uint64_t *layer = &sample->layers[holder_of(&report->holders, trace, i)->layer];
	uint64_t change = event->kind == 'a' ? event->size : event->kind == 'f' ? -event->size : 0;
	size_t number = trace->first + i;

	sample->x = trace->total.timed ? note->time : (double)(number + 1);
	sample->used += change;
	*layer += change;
	if (!report->recorded) {
		replayer_run(&report->replayer, i, i + 1);
		sample->reserved = stats_of(report->replayer.dev).reserved_bytes;
	} else if (note->reserved >= 0) {
		sample->reserved = note->reserved;
	}
	chart_add(report->chart, sample);
	report->peak_reserved = larger(report->peak_reserved, sample->reserved);
	if (number > trace->total.peak_event)
		return;
	report->peak_x = sample->x;
	if (event->kind != 'u')
		report->live[event->block] = (struct entry){ note->tag, note->place, event->size,
							     event->kind == 'a', note->line };
}

static void follow_trace(struct report *report)
{
	struct trace *trace = &report->trace;
	const struct trace_totals *total = &trace->total;

	holders_find(&report->holders, trace, OTHERS);
	report->recorded = total->has_reserved && !report->limit;
	report->live = allocate(total->blocks, sizeof(*report->live));
	report->sample.x = total->timed ? total->first_time : 0;
	report->chart = total->timed ? chart_new(total->first_time, total->last_time, "seconds")
				     : chart_new(0, (double)total->events, "events");
	chart_add(report->chart, &report->sample);
	if (!report->recorded)
		replay_open(report);
	for_each_window(trace)
		for (size_t i = 0; i < trace->count; i++)
			follow_event(report, i);
	if (!report->recorded)
		replayer_close(&report->replayer);
}

static int by_tag(const void *a, const void *b)
{
	return strcmp(((const struct entry *)a)->tag, ((const struct entry *)b)->tag);
}

static int largest_first(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->bytes != b->bytes)
		return a->bytes < b->bytes ? 1 : -1;
	return strcmp(a->place, b->place) ?: (a->line > b->line) - (a->line < b->line);
}

/* Move them to the front. */
static size_t live_at_peak(const struct report *report)
{
	size_t count = 0;

	for (size_t i = 0; i < report->trace.total.blocks; i++)
		if (report->live[i].blocks)
			report->live[count++] = report->live[i];
	return count;
}

static size_t sum_by_tag(struct entry *entries, size_t count)
{
	size_t tags = 0;

	qsort(entries, count, sizeof(*entries), by_tag);
	for (size_t i = 0; i < count; i++) {
		if (tags && !by_tag(&entries[tags - 1], &entries[i])) {
			entries[tags - 1].bytes += entries[i].bytes;
			entries[tags - 1].blocks++;
		} else {
			entries[tags++] = entries[i];
		}
	}
	return tags;
}

static void write_share(const struct report *report, uint64_t bytes)
{
	fprintf(report->out, "<td>%s<td>%.1f%%", SIZE(bytes),
		100 * (double)bytes / (double)larger(report->trace.total.peak_live, 1));
}

static void write_holder(const struct report *report, const struct holder *holder)
{
	FILE *out = report->out;

	fprintf(out, "<tr><td><i class=\"layer%zu\"></i>", holder->layer);
	write_text(out, *holder->place ? holder->place : "(no place)");
	fputs(*holder->tag ? " tagged " : "", out);
	write_text(out, holder->tag);
	fprintf(out, "<td>%s", SIZE(holder->most));
	write_share(report, holder->at_peak);
	fprintf(out, "<td>%" PRIu64 "<td>%s\n", holder->peak_blocks, SIZE(holder->bytes));
}

static void write_places(const struct report *report)
{
	const struct holders *holders = &report->holders;
	uint64_t at_peak = holders->rest.at_peak, blocks = holders->rest.peak_blocks;
	uint64_t at_end = holders->rest.bytes;

	fputs("<h2>Places, by the most that each held</h2>\n<table class=\"places\">\n"
	      "<tr><th>Place<th>Most<th>At the peak<th>Share<th>Blocks<th>At the end\n",
	      report->out);
	for (size_t i = 0; i < smaller(holders->count, PLACES_LISTED); i++)
		write_holder(report, holders->ranked[i]);
	for (size_t i = PLACES_LISTED; i < holders->count; i++) {
		at_peak += holders->ranked[i]->at_peak;
		blocks += holders->ranked[i]->peak_blocks;
		at_end += holders->ranked[i]->bytes;
	}
	if (holders->count > PLACES_LISTED) {
		fprintf(report->out, "<tr><td><i class=\"layer%d\"></i>(all others)<td>", OTHERS);
		write_share(report, at_peak);
		fprintf(report->out, "<td>%" PRIu64 "<td>%s\n", blocks, SIZE(at_end));
	}
	fputs("</table>\n", report->out);
}

/* How many of the @count entries are like the first. Equal names are one string. */
static size_t count_alike(const struct entry *entries, size_t count)
{
	size_t n = 1;

	while (n < count && *entries->place && entries[n].place == entries->place &&
	       entries[n].bytes == entries->bytes && !by_tag(&entries[n], entries))
		n++;
	return n;
}

static void write_blocks(const struct report *report, struct entry *entries, size_t count)
{
	FILE *out = report->out;

	qsort(entries, count, sizeof(*entries), largest_first);
	fputs("<h2>Largest blocks at the peak</h2>\n<table class=\"blocks\">\n"
	      "<tr><th>Allocated at<th>Tag<th>Size of each<th>Share<th>Blocks\n",
	      out);
	for (size_t i = 0, rows = 0, alike; i < count && rows < BLOCKS_LISTED; i += alike, rows++) {
		alike = count_alike(&entries[i], count - i);
		fputs("<tr><td>", out);
		write_text(out, entries[i].place);
		if (!*entries[i].place)
			fprintf(out, "(no place; line %zu of the trace)", entries[i].line);
		fputs("<td>", out);
		write_text(out, *entries[i].tag ? entries[i].tag : "(no tag)");
		write_share(report, entries[i].bytes);
		fprintf(out, "<td>%zu\n", alike);
	}
	fputs("</table>\n", out);
}

static void write_tags(const struct report *report, struct entry *entries, size_t count)
{
	FILE *out = report->out;

	count = sum_by_tag(entries, count);
	qsort(entries, count, sizeof(*entries), largest_first);
	fputs("<h2>Live at the peak, by tag</h2>\n<table>\n<tr><th>Tag<th>Size<th>Share<th>Blocks\n",
	      out);
	for (size_t i = 0; i < count; i++) {
		fputs("<tr><td>", out);
		write_text(out, *entries[i].tag ? entries[i].tag : "(no tag)");
		write_share(report, entries[i].bytes);
		fprintf(out, "<td>%zu\n", entries[i].blocks);
	}
	fputs("</table>\n", out);
}

static void write_page(const struct report *report)
{
	const struct trace *trace = &report->trace;
	size_t live = live_at_peak(report);
	FILE *out = report->out;

	fprintf(out, "%s<h1>Device memory in ", head);
	write_text(out, basename(trace->path));
	fprintf(out,
		"</h1>\n<dl><div><dt>Peak used<dd>%s</div>"
		"<div><dt><i class=\"reserved\"></i>Peak reserved<dd>%s</div>"
		"<div><dt>Allocations<dd>%zu</div><div><dt>Streams<dd>%zu</div></dl>\n",
		SIZE(trace->total.peak_live), SIZE(report->peak_reserved), trace->total.allocations,
		trace->total.streams);
	chart_write(out, report->chart, report->peak_x);
	fprintf(out, "<p>Used memory has the colour of its place. Reserved memory is %s.\n",
		report->recorded ? "as the trace recorded it" : "from a replay on cumoor's pool");
	write_places(report);
	write_blocks(report, report->live, live);
	write_tags(report, report->live, live);
	fputs("</html>\n", out);
}

static bool same_file(const char *a, const char *b)
{
	struct stat first, second;

	return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static void write_file(struct report *report, const char *path)
{
	bool failed;

	report->out = fopen(path, "we");
	if (!report->out)
		die("%s: cannot create it: %s", path, strerror(errno));
	write_page(report);
	failed = ferror(report->out);
	if (fclose(report->out) || failed)
		die("%s: cannot write it: %s", path, strerror(errno));
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "output", required_argument, NULL, 'o' },
						 { "limit", required_argument, NULL, 'l' },
						 { 0 } };
	struct report report = { 0 };
	const char *output = NULL;
	int option;

	while ((option = next_option(argc, argv, "o:", options)) != -1)
		*(option == 'o' ? &output : &report.limit) = optarg;
	if (optind + 1 != argc || !output)
		usage_error("name one trace, and with -o the page to write");
	if (same_file(argv[optind], output))
		die("%s: the page would overwrite the trace", output);
	trace_read(&report.trace, argv[optind], TRACE_WINDOW);
	follow_trace(&report);
	write_file(&report, output);
	free(report.chart);
	free(report.live);
	holders_free(&report.holders);
	trace_free(&report.trace);
	return 0;
}

const struct command report_command = {
	"report",
	"turn an allocation trace into a web page",
	"[--limit SIZE] TRACE -o FILE.html\n"
	"\n"
	"Write one self-contained page that plots memory over time by the place that\n"
	"allocated it, and lists what was live at the peak. It needs no GPU.\n"
	"\n"
	"  -o, --output FILE   the page to write\n"
	"  --limit SIZE        plot what the pool would reserve under this limit: 20G, 1.02x\n"
	"\n"
	"Example: CUMOOR_TRACE=job.trace ./job && cumoor report job.trace -o job.html\n",
	run,
};
