/* SPDX-License-Identifier: MIT */
/* A record's figures, as the tool and the Slurm plug-in both show them. Neither adds a newline. */
#ifndef CUMOOR_TOOL_COMMON_RECORD_H
#define CUMOOR_TOOL_COMMON_RECORD_H

#include <cumoor.h>
#include <stdio.h>

void record_print(FILE *out, const struct cumoor_record *record);

/* The members of an object, without its braces. */
void record_print_json(FILE *out, const struct cumoor_record *record);

#endif
