// SPDX-License-Identifier: MIT
#include "sys/sysfile.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "sys/settings.h"

bool sysfile_read(struct sysfile *file, const char *format, ...)
{
	char name[PATH_MAX], path[2 * PATH_MAX];
	va_list args;
	size_t length;
	FILE *stream;

	va_start(args, format);
	vsnprintf(name, sizeof(name), format, args);
	va_end(args);
	snprintf(path, sizeof(path), "%s%s", settings.sysroot ? settings.sysroot : "", name);

	file->text[0] = '\0';
	stream = fopen(path, "re");
	if (!stream)
		return false;
	length = fread(file->text, 1, sizeof(file->text) - 1, stream);
	fclose(stream);
	if (length && file->text[length - 1] == '\n')
		length--;
	file->text[length] = '\0';
	return true;
}

void sysfile_parse_list(const char *text, cpu_set_t *set)
{
	CPU_ZERO(set);
	while (*text >= '0' && *text <= '9') {
		char *end;
		unsigned long first = strtoul(text, &end, 10), last = first;

		if (*end == '-')
			last = strtoul(end + 1, &end, 10);
		for (unsigned long i = first; i <= last && i < CPU_SETSIZE; i++)
			CPU_SET(i, set);
		text = *end == ',' ? end + 1 : end;
	}
}
