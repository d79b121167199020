/* SPDX-License-Identifier: MIT */
/* What the subcommands share. A failure ends the process, so their code reads straight through. */
#ifndef CUMOOR_CUMOOR_TOOL_H
#define CUMOOR_CUMOOR_TOOL_H

#include <cumoor.h>
#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define SIZE(bytes) cumoor_size_format(bytes, (char[CUMOOR_SIZE_TEXT]){ 0 })

struct command {
	const char *name;
	const char *summary;
	const char *help;
	int (*run)(int argc, char **argv);
};

extern const struct command load_command, info_command, replay_command, report_command,
	sample_command, bench_command, ps_command, top_command, metrics_command, budget_command,
	run_command;

/* Run the one of @commands, which end with NULL, that argv[1] names. @prefix is what came before.
 */
int dispatch(const char *prefix, const struct command *const *commands, int argc, char **argv);

/*
 * getopt_long() for the running command. It deals with --help and with mistakes. If @letters start
 * with "+", the options end at the first other argument.
 */
int next_option(int argc, char **argv, const char *letters, const struct option *options);

/* After the options: anything more is a mistake. */
void no_more_arguments(int argc, char **argv);

/* One line on standard error. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* The same, and exit with 1 (failed) and 2 (usage). */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void usage_error(const char *format, ...);

static inline void check(int err)
{
	if (err)
		die("%s", cumoor_error());
}

uint64_t size_argument(const char *option, const char *text);
unsigned int number_argument(const char *option, const char *text, unsigned int least,
			     unsigned int most);

/* Zeroed. */
void *allocate(size_t count, size_t size);

/* Make room for element @count of an array that only this call has grown. */
void *grow(void *items, size_t count, size_t size);

/* How many bytes at @text are one control character in UTF-8, or 0. */
size_t control_length(const char *text);

/* Text from a file, with no control characters for a terminal to act on. Returns its width. */
int print_safely(FILE *stream, const char *text);

/* A JSON string, with U+FFFD for what is not UTF-8. */
json_t *json_text(const char *text);

/* Print and drop. */
void print_json(json_t *object);

double seconds_now(void);

const char *platform_name(void);
struct cumoor_stats stats_of(struct cumoor_device *dev);

static inline size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b)
{
	return a > b ? a : b;
}

/* xorshift64*, for a state that is not 0. */
static inline uint64_t random_next(uint64_t *state)
{
	*state ^= *state >> 12;
	*state ^= *state << 25;
	*state ^= *state >> 27;
	return *state * 0x2545f4914f6cdd1dULL;
}

#endif
