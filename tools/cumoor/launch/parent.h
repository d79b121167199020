/* SPDX-License-Identifier: MIT */
/* Standing in for a command, so that whoever waits for `cumoor run` also waits for its record. */
#ifndef CUMOOR_TOOL_LAUNCH_PARENT_H
#define CUMOOR_TOOL_LAUNCH_PARENT_H

#include <stddef.h>

/*
 * Returns only in a child, which is to become @command. This process passes signals on to it, and
 * ends as it did once all have closed the descriptor that is returned. That is closed on exec.
 */
int parent_stay(char **command);

/* For a process that stands beside a command: whoever reads a pipe of its must see the end. */
void close_all_but(const int *kept, size_t count);

/* Or `pkill -f` would take this process for the command. */
void erase_arguments(char **command);

#endif
