/* SPDX-License-Identifier: MIT */
/* Whether the layer can get into a program, as far as the program's file tells. */
#ifndef CUMOOR_TOOL_LAUNCH_COVERAGE_H
#define CUMOOR_TOOL_LAUNCH_COVERAGE_H

#include <limits.h>
#include <stdbool.h>

struct coverage {
	const char *obstacle; /* "is statically linked"; NULL if none is known */
	const char *advice;
	bool foreign;	     /* its loader would complain of the layer, or stop at it */
	bool interpreter;    /* the command is a script, and the obstacle is its interpreter's */
	char file[PATH_MAX]; /* that has the obstacle */
};

/* @command is found as execvp() finds it. This runs nothing, and reads only the start of a file. */
void coverage_check(const char *command, struct coverage *coverage);

#endif
