/* SPDX-License-Identifier: MIT */
/* Read-only mappings of a whole file. Each call returns MAP_FAILED if it makes none. */
#ifndef CUMOOR_STAGE_CACHE_FILE_MAP_H
#define CUMOOR_STAGE_CACHE_FILE_MAP_H

#include <stddef.h>

/* With no page mapped yet, even in a process that has called mlockall(). */
void *file_map(int fd, size_t size);

/* One to copy cached data from, unless that is turned off or could cost the program memory. */
void *file_map_for_copying(int fd, size_t size);

#endif
