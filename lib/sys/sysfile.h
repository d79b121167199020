/* SPDX-License-Identifier: MIT */
/* Small text files under /sys and /proc, or under their copies below CUMOOR_SYSROOT. */
#ifndef CUMOOR_SYS_SYSFILE_H
#define CUMOOR_SYS_SYSFILE_H

#include <sched.h>

#include "sys/util.h"

struct sysfile {
	char text[4096];
};

/* Read the file that @format names, less its last newline. False if it cannot be read. */
bool sysfile_read(struct sysfile *file, const char *format, ...) printf_like(2, 3);

/* Parse the kernel's list format, "0-3,8". Node lists use it too. */
void sysfile_parse_list(const char *text, cpu_set_t *set);

#endif
