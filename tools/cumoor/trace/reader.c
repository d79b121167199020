// SPDX-License-Identifier: MIT
#include "trace/reader.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdarg.h>
#include <string.h>
#include <zlib.h>

#define MAX_LINE 4096
#define MAX_DEVICES 64
#define MAX_TOTAL ((uint64_t)1 << 62)
#define BLANKS " \t\r\n"
#define RECORDED_DECIMALS 6 /* of the time, which ends each line that the library writes */

/* A small gzip file can hold any number of lines, so the memory and time it takes are bounded. */
#define MAX_MEMORY (640 * MIB)
#define NODE_BYTES 80 /* of a tree's node and its item, with malloc's overhead */
#define SPARE_TEXT (32 * MIB)
#define TEXT_PER_EVENT 256
#define SPARE_EVENTS (1 << 23)
#define EVENTS_PER_BYTE 8 /* of the file; a recorded event takes several bytes even in gzip */
#define CHECK_EVERY (1 << 16)

struct live_block {
	uint64_t id;
	uint64_t size;
	uint32_t number;
};

struct reader {
	const char *path;
	gzFile file;
	void **names;
	struct trace_totals total;
	size_t line;
	bool recorded;	     /* every line so far ends as the library's do */
	bool unended;	     /* the file stops within this line */
	size_t text, memory; /* bytes so far */
	char *rest;	     /* of the line */
	char *word;	     /* the next one, or NULL */
	void *live;
	uint64_t live_bytes;
	uint32_t *spare; /* numbers of freed blocks */
	size_t spares;
	uint16_t streams[MAX_STREAMS]; /* new numbers, plus one */
	uint64_t reserved[MAX_DEVICES];
	char buffer[MAX_LINE];
};

static __attribute__((noreturn, format(printf, 2, 3))) void reject(const struct reader *reader,
								   const char *format, ...)
{
	char problem[256];
	va_list args;

	va_start(args, format);
	vsnprintf(problem, sizeof(problem), format, args);
	va_end(args);
	die("%s: line %zu: %s", reader->path, reader->line, problem);
}

static void charge(struct reader *reader, size_t bytes)
{
	reader->memory += bytes;
	if (reader->memory > MAX_MEMORY)
		reject(reader,
		       "too many blocks are live at once, or there are too many tags and places");
}

static void advance(struct reader *reader)
{
	reader->word = strtok_r(NULL, BLANKS, &reader->rest);
}

static bool is_number(const char *word, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(word, &end, 10);
	return isdigit((unsigned char)*word) && !*end && !errno;
}

static uint64_t take_number(struct reader *reader, const char *what)
{
	uint64_t number;

	if (!reader->word)
		reject(reader, "%s is missing", what);
	if (!is_number(reader->word, &number))
		reject(reader, "%s \"%.40s\" is not a whole number below 2^64", what, reader->word);
	advance(reader);
	return number;
}

static uint16_t take_stream(struct reader *reader, bool optional)
{
	bool absent = !reader->word || strchr(reader->word, '=');
	uint64_t stream = optional && absent ? 0 : take_number(reader, "the stream");

	if (stream >= MAX_STREAMS)
		reject(reader, "the stream %" PRIu64 " is over %d", stream, MAX_STREAMS - 1);
	if (!reader->streams[stream])
		reader->streams[stream] = ++reader->total.streams;
	return reader->streams[stream] - 1;
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t left = ((const struct live_block *)a)->id,
		 right = ((const struct live_block *)b)->id;

	return (left > right) - (left < right);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void percent_decode(char *text)
{
	char *to = text;

	for (; *text; text++, to++) {
		*to = *text;
		if (*text == '%' && isxdigit((unsigned char)text[1]) &&
		    isxdigit((unsigned char)text[2])) {
			*to = (char)strtol((char[]){ text[1], text[2], 0 }, NULL, 16);
			text += 2;
		}
	}
	*to = '\0';
}

static const char *name_store(struct reader *reader, char *name)
{
	char **node;

	percent_decode(name);
	node = tfind(name, reader->names, compare_names);
	if (!node) {
		size_t size = strlen(name) + 1;

		charge(reader, NODE_BYTES + size);
		node = tsearch(memcpy(allocate(size, 1), name, size), reader->names, compare_names);
	}
	if (!node)
		die("out of host memory");
	return *node;
}

static double time_parse(const struct reader *reader, const char *text)
{
	char *end;
	double time = strtod(text, &end);

	if (end == text || *end || !isfinite(time) || time < 0)
		reject(reader, "the time \"%.40s\" is not a number of seconds", text);
	return time;
}

static struct trace_note take_note(struct reader *reader, struct trace_event *event)
{
	struct trace_note note = { reader->line, -1, -1, "", "" };
	uint64_t device = 0, reserved = MAX_TOTAL;

	event->cached = false;
	for (; reader->word; advance(reader)) {
		char *key = reader->word, *value = strchr(key, '=');

		if (!value)
			reject(reader, "\"%.40s\" is one word too many, and not key=value", key);
		*value++ = '\0';
		if (!strcmp(key, "tag"))
			note.tag = name_store(reader, value);
		else if (!strcmp(key, "place"))
			note.place = name_store(reader, value);
		else if (!strcmp(key, "time"))
			note.time = time_parse(reader, value);
		else if (!strcmp(key, "cached"))
			event->cached = !strcmp(value, "1");
		else if ((!strcmp(key, "device") && !is_number(value, &device)) ||
			 (!strcmp(key, "reserved") && !is_number(value, &reserved)))
			reject(reader, "%s=%.40s is not a whole number", key, value);
	}
	if (reserved < MAX_TOTAL / MAX_DEVICES && device < MAX_DEVICES) {
		reader->reserved[device] = reserved;
		note.reserved = 0;
		for (size_t i = 0; i < MAX_DEVICES; i++)
			note.reserved += (int64_t)reader->reserved[i];
	}
	return note;
}

static uint32_t block_number(struct reader *reader)
{
	if (reader->spares)
		return reader->spare[--reader->spares];
	reader->spare = grow(reader->spare, reader->total.blocks, sizeof(*reader->spare));
	return reader->total.blocks++;
}

static void take_allocation(struct reader *reader, uint64_t id, struct trace_event *event)
{
	struct live_block *block, **node;

	event->size = take_number(reader, "the size");
	event->block = block_number(reader);
	charge(reader, NODE_BYTES);
	block = allocate(1, sizeof(*block));
	*block = (struct live_block){ id, event->size, event->block };
	node = tsearch(block, &reader->live, compare_ids);
	if (!node)
		die("out of host memory");
	if (*node != block) {
		free(block);
		reject(reader, "block %" PRIu64 " is allocated while it is still live", id);
	}
	if (event->size > MAX_TOTAL - reader->live_bytes)
		reject(reader, "the size %" PRIu64 " is beyond any device", event->size);
	reader->live_bytes += event->size;
}

static void take_reference(struct reader *reader, uint64_t id, struct trace_event *event)
{
	struct live_block **node =
		tfind(&(struct live_block){ .id = id }, &reader->live, compare_ids);
	struct live_block *block = node ? *node : NULL;

	if (!block)
		reject(reader, "block %" PRIu64 " is %s while it is not live", id,
		       event->kind == 'f' ? "freed" : "used");
	event->block = block->number;
	event->size = block->size;
	if (event->kind != 'f')
		return;
	reader->live_bytes -= block->size;
	reader->memory -= NODE_BYTES;
	reader->spare[reader->spares++] = block->number;
	tdelete(block, &reader->live, compare_ids);
	free(block);
}

static void take_event(struct reader *reader, struct trace_event *event)
{
	uint64_t id;

	event->kind = *reader->word;
	if (reader->word[1] || !strchr("afu", event->kind))
		reject(reader, "\"%.40s\" is no event: a line starts with a, f or u", reader->word);
	advance(reader);
	id = take_number(reader, "the ID");
	(event->kind == 'a' ? take_allocation : take_reference)(reader, id, event);
	event->stream = take_stream(reader, event->kind != 'u');
}

static void add_to_totals(struct reader *reader, char kind, const struct trace_note *note)
{
	struct trace_totals *total = &reader->total;

	if (reader->live_bytes > total->peak_live) {
		total->peak_live = reader->live_bytes;
		total->peak_event = total->events;
	}
	if (!total->events)
		total->first_time = note->time;
	total->timed = (total->timed || !total->events) && note->time >= total->last_time;
	total->last_time = note->time;
	total->has_reserved |= note->reserved >= 0;
	total->allocations += kind == 'a';
	total->events++;
}

static void check_packing(const struct reader *reader)
{
	size_t events = reader->total.events;
	z_off_t bytes = events % CHECK_EVERY ? -1 : gzoffset(reader->file);

	if (bytes >= 0 && events > SPARE_EVENTS + EVENTS_PER_BYTE * (size_t)bytes)
		reject(reader, "%s of gzip data has %zu events: if that is meant, unpack it first",
		       SIZE(bytes), events);
}

static int read_byte(struct reader *reader)
{
	if (++reader->text > SPARE_TEXT + TEXT_PER_EVENT * reader->total.events)
		reject(reader, "%s of text so far has only %zu events: take the rest out",
		       SIZE(reader->text), reader->total.events);
	return gzgetc(reader->file);
}

/* A line ends with LF, CRLF or CR. False at the end of the file. */
static bool read_line(struct reader *reader)
{
	char *line = reader->buffer;
	size_t length = 0;
	bool comment = false;
	int c;

	reader->line++;
	while ((c = read_byte(reader)) >= 0 && c != '\n' && c != '\r') {
		if (!c)
			reject(reader, "it has a NUL byte: a trace is ASCII or UTF-8 text");
		comment |= c == '#';
		if (length == MAX_LINE - 1)
			reject(reader, "it is longer than %d bytes", MAX_LINE - 1);
		if (!comment)
			line[length++] = (char)c;
	}
	line[length] = '\0';
	reader->unended = c < 0;
	if (c == '\r') {
		int next = gzgetc(reader->file);

		if (next >= 0 && next != '\n')
			gzungetc(next, reader->file);
	}
	return c >= 0 || length;
}

static void check_stream(const struct reader *reader)
{
	int code;

	gzerror(reader->file, &code);
	if (code == Z_ERRNO)
		die("%s: cannot read it: %s", reader->path, strerror(errno));
	if (code != Z_OK)
		reject(reader, "the gzip data is %s",
		       code == Z_BUF_ERROR ? "cut short" : "damaged");
}

static bool ends_as_recorded(const char *line)
{
	const char *time = strstr(line, " time="), *point = time ? strchr(time, '.') : NULL;

	return point && strlen(point + 1) == RECORDED_DECIMALS;
}

/* A full disk, or a job that is still writing, leaves part of a line. It may look like a whole. */
static bool is_cut_short(struct reader *reader, const char *line)
{
	bool whole = ends_as_recorded(line), cut = reader->recorded && reader->unended && !whole;

	if (*line)
		reader->recorded = whole && (reader->recorded || !reader->total.events);
	return *line && cut;
}

bool reader_next(struct reader *reader, struct trace_event *event, struct trace_note *note)
{
	do {
		bool more = read_line(reader);
		char *line = reader->buffer;

		if (!more || gzeof(reader->file))
			check_stream(reader);
		if (!more)
			return false;
		if (is_cut_short(reader, line)) {
			complain("%s: line %zu is cut short, and left out", reader->path,
				 reader->line);
			return false;
		}
		line += strncmp(line, "\xef\xbb\xbf", 3) ? 0 : 3;
		reader->word = strtok_r(line, BLANKS, &reader->rest);
	} while (!reader->word);
	take_event(reader, event);
	*note = take_note(reader, event);
	add_to_totals(reader, event->kind, note);
	check_packing(reader);
	return true;
}

const struct trace_totals *reader_totals(const struct reader *reader)
{
	return &reader->total;
}

static void forget_blocks(const struct reader *reader)
{
	tdestroy(reader->live, free);
	free(reader->spare);
}

bool reader_can_rewind(const struct reader *reader)
{
	return gzoffset(reader->file) >= 0;
}

void reader_rewind(struct reader *reader)
{
	forget_blocks(reader);
	*reader = (struct reader){ .path = reader->path,
				   .file = reader->file,
				   .names = reader->names };
	if (gzrewind(reader->file))
		die("%s: cannot read it again: %s", reader->path, strerror(errno));
}

struct reader *reader_open(const char *path, void **names)
{
	gzFile file = gzopen(path, "re");
	struct reader *reader;

	if (!file)
		die("%s: cannot open it: %s", path, strerror(errno));
	reader = allocate(1, sizeof(*reader));
	*reader = (struct reader){ .path = path, .file = file, .names = names };
	return reader;
}

void reader_close(struct reader *reader)
{
	forget_blocks(reader);
	gzclose(reader->file);
	free(reader);
}
