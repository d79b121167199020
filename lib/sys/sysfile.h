/* SPDX-License-Identifier: MIT */
/* Small text files under /sys and /proc, or under their copies below CUMOOR_SYSROOT. */
#ifndef CUMOOR_SYS_SYSFILE_H
#define CUMOOR_SYS_SYSFILE_H

#include <limits.h>
#include <sched.h>

#include "sys/util.h"

struct sysfile {
	char text[4096];
};

struct syspath {
	char s[PATH_MAX];
};

/* Where the file that @format names really is. */
struct syspath syspath(const char *format, ...) printf_like(1, 2);

/* Read the file that @format names, less its last newline. False if it cannot be read. */
bool sysfile_read(struct sysfile *file, const char *format, ...) printf_like(2, 3);

/* In a file of records that end with @separator, what follows @key and blanks in the first such. */
bool sysfile_find(struct sysfile *value, const char *path, int separator, const char *key);

/* Parse the kernel's list format, "0-3,8". Node lists use it too. */
void sysfile_parse_list(const char *text, cpu_set_t *set);
void sysfile_format_list(const cpu_set_t *set, struct sysfile *list);

#endif
