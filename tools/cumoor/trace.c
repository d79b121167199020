// SPDX-License-Identifier: MIT
#include "trace.h"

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
/* A small gzip file can hold any number of lines, so what a trace takes to read is bounded. */
#define MAX_MEMORY (896 * MIB)
#define NODE_BYTES 80 /* of a tree's node and its item, with malloc's overhead */
#define SPARE_TEXT (32 * MIB)
#define TEXT_PER_EVENT 256
#define BLANKS " \t\r\n"

struct live_block {
	uint64_t id;
	uint64_t size;
	uint32_t number;
};

struct reader {
	struct trace *trace;
	gzFile file;
	size_t line;
	size_t text, memory; /* bytes so far */
	char *rest;	     /* of the line */
	char *word;	     /* the next one, or NULL */
	void *live;
	uint64_t live_bytes;
	uint16_t streams[MAX_STREAMS]; /* new numbers, plus one */
	uint64_t reserved[MAX_DEVICES];
};

static void reader_close(const struct reader *reader)
{
	gzclose(reader->file);
	tdestroy(reader->live, free);
}

static __attribute__((noreturn, format(printf, 2, 3))) void reject(const struct reader *reader,
								   const char *format, ...)
{
	char problem[256];
	va_list args;

	va_start(args, format);
	vsnprintf(problem, sizeof(problem), format, args);
	va_end(args);
	reader_close(reader);
	die("%s: line %zu: %s", reader->trace->path, reader->line, problem);
}

static void charge(struct reader *reader, size_t bytes)
{
	reader->memory += bytes;
	if (reader->memory > MAX_MEMORY)
		reject(reader, "the trace is too long to hold: keep the lines before this one");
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
		reader->streams[stream] = ++reader->trace->streams;
	return reader->streams[stream] - 1;
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t left = ((const struct live_block *)a)->id,
		 right = ((const struct live_block *)b)->id;

	return (left > right) - (left < right);
}

static int compare_tags(const void *a, const void *b)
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

static const char *tag_store(struct reader *reader, char *tag)
{
	struct trace *trace = reader->trace;
	char **node;

	percent_decode(tag);
	node = tfind(tag, &trace->tags, compare_tags);
	if (!node) {
		size_t size = strlen(tag) + 1;

		charge(reader, NODE_BYTES + size);
		node = tsearch(memcpy(allocate(size, 1), tag, size), &trace->tags, compare_tags);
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

static struct trace_note take_note(struct reader *reader)
{
	struct trace_note note = { reader->line, -1, -1, "" };
	uint64_t device = 0, reserved = MAX_TOTAL;

	for (; reader->word; advance(reader)) {
		char *key = reader->word, *value = strchr(key, '=');

		if (!value)
			reject(reader, "\"%.40s\" is one word too many, and not key=value", key);
		*value++ = '\0';
		if (!strcmp(key, "tag"))
			note.tag = tag_store(reader, value);
		else if (!strcmp(key, "time"))
			note.time = time_parse(reader, value);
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

static void append(struct trace *trace, struct trace_event event, struct trace_note note)
{
	trace->events = grow(trace->events, trace->count, sizeof(event));
	trace->notes = grow(trace->notes, trace->count, sizeof(note));
	trace->events[trace->count] = event;
	trace->notes[trace->count++] = note;
}

static void note_live(struct trace *trace, uint64_t live_bytes)
{
	if (live_bytes > trace->peak_live) {
		trace->peak_live = live_bytes;
		trace->peak_event = trace->count;
	}
}

static void take_allocation(struct reader *reader, uint64_t id, struct trace_event *event)
{
	struct live_block *block, **node;

	event->size = take_number(reader, "the size");
	event->block = reader->trace->allocations++;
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
	note_live(reader->trace, reader->live_bytes);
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
	tdelete(block, &reader->live, compare_ids);
	free(block);
}

static void take_line(struct reader *reader, char *line)
{
	struct trace_event event = { 0 };
	uint64_t id;

	line[strcspn(line, "#")] = '\0';
	reader->word = strtok_r(line, BLANKS, &reader->rest);
	if (!reader->word)
		return;
	event.kind = *reader->word;
	if (reader->word[1] || !strchr("afu", event.kind))
		reject(reader, "\"%.40s\" is no event: a line starts with a, f or u", reader->word);
	advance(reader);
	id = take_number(reader, "the ID");
	(event.kind == 'a' ? take_allocation : take_reference)(reader, id, &event);
	event.stream = take_stream(reader, event.kind != 'u');
	charge(reader, sizeof(event) + sizeof(struct trace_note));
	append(reader->trace, event, take_note(reader));
}

static int read_byte(struct reader *reader)
{
	if (++reader->text > SPARE_TEXT + TEXT_PER_EVENT * reader->trace->count)
		reject(reader, "%s of text so far has only %zu events: take the rest out",
		       SIZE(reader->text), reader->trace->count);
	return gzgetc(reader->file);
}

/* A line ends with LF, CRLF or CR. False at the end of the file. */
static bool read_line(struct reader *reader, char *line)
{
	size_t length = 0;
	bool comment = false;
	int c;

	reader->line++;
	while ((c = read_byte(reader)) >= 0 && c != '\n' && c != '\r') {
		if (!c)
			reject(reader,
			       "it has a NUL byte: a trace is ASCII or UTF-8 text, not UTF-16");
		comment |= c == '#';
		if (length == MAX_LINE - 1)
			reject(reader, "it is longer than %d bytes", MAX_LINE - 1);
		if (!comment)
			line[length++] = (char)c;
	}
	line[length] = '\0';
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
		die("%s: cannot read it: %s", reader->trace->path, strerror(errno));
	if (code != Z_OK)
		reject(reader, "the gzip data is %s",
		       code == Z_BUF_ERROR ? "cut short" : "damaged");
}

void trace_read(struct trace *trace, const char *path)
{
	struct reader reader = { .trace = trace, .file = gzopen(path, "re") };
	char line[MAX_LINE];

	*trace = (struct trace){ .path = path };
	if (!reader.file)
		die("%s: cannot open it: %s", path, strerror(errno));
	while (read_line(&reader, line)) {
		if (gzeof(reader.file))
			check_stream(&reader);
		take_line(&reader, strncmp(line, "\xef\xbb\xbf", 3) ? line : line + 3);
	}
	check_stream(&reader);
	reader_close(&reader);
}

/* Each step builds up activations of a random length, with temporaries, and takes them down. */
void trace_invent(struct trace *trace)
{
	enum {
		STEPS = 40,
		DEPTH = 200
	};
	const struct trace_note note = { 0, -1, -1, "" };
	uint64_t state = 1, live = 0;

	*trace = (struct trace){ .path = "(synthetic)", .streams = 1 };
	for (int step = 0; step < STEPS; step++) {
		uint64_t length = 64 + random_next(&state) % 960;
		struct trace_event kept[DEPTH];

		for (int i = 0; i < DEPTH; i++) {
			struct trace_event scratch = { length << random_next(&state) % 16,
						       trace->allocations++, 0, 'a' };

			kept[i] = (struct trace_event){ length << (4 + i % 14),
							trace->allocations++, 0, 'a' };
			append(trace, scratch, note);
			live += kept[i].size;
			note_live(trace, live + scratch.size);
			append(trace, kept[i], note);
			scratch.kind = kept[i].kind = 'f';
			append(trace, scratch, note);
		}
		for (int i = DEPTH; i--; live -= kept[i].size)
			append(trace, kept[i], note);
	}
}

void trace_complete(struct trace *trace)
{
	bool *freed = allocate(trace->allocations, sizeof(*freed));
	size_t count = trace->count;

	for (size_t i = 0; i < count; i++)
		freed[trace->events[i].block] |= trace->events[i].kind == 'f';
	for (size_t i = 0; i < count; i++) {
		struct trace_event event = trace->events[i];

		if (event.kind == 'a' && !freed[event.block]) {
			event.kind = 'f';
			append(trace, event, trace->notes[i]);
		}
	}
	free(freed);
}

void trace_free(struct trace *trace)
{
	tdestroy(trace->tags, free);
	free(trace->events);
	free(trace->notes);
}
