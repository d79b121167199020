/* SPDX-License-Identifier: MIT */
/* The command line: choosing a subcommand, and reading its options. */
#ifndef CUMOOR_TOOL_COMMON_COMMAND_H
#define CUMOOR_TOOL_COMMON_COMMAND_H

#include <getopt.h>

#include "common/util.h"

struct command {
	const char *name;
	const char *summary;
	const char *help;
	int (*run)(int argc, char **argv);
};

extern const struct command load_command, info_command, replay_command, report_command,
	sample_command, bench_command, ps_command, top_command, metrics_command, budget_command,
	run_command, trim_command, suspend_command, resume_command;

/* Run the one of @commands, which end with NULL, that argv[1] names. @prefix came before it. */
int dispatch(const char *prefix, const struct command *const *commands, int argc, char **argv);

/*
 * getopt_long() for the running command. It deals with --help and with mistakes. If @letters start
 * with "+", the options end at the first other argument.
 */
int next_option(int argc, char **argv, const char *letters, const struct option *options);

/* After the options: anything more is a mistake. */
void no_more_arguments(int argc, char **argv);

/* Complain, point to --help, and exit with 2. */
__attribute__((noreturn, format(printf, 1, 2))) void usage_error(const char *format, ...);

uint64_t size_argument(const char *option, const char *text);
unsigned int number_argument(const char *option, const char *text, unsigned int least,
			     unsigned int most);

#endif
