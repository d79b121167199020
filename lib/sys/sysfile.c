// SPDX-License-Identifier: MIT
#include "sys/sysfile.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sys/settings.h"

static struct syspath path_format(const char *format, va_list args)
{
	struct syspath path;
	size_t length =
		snprintf(path.s, sizeof(path.s), "%s", settings.sysroot ? settings.sysroot : "");

	if (length < sizeof(path.s))
		vsnprintf(path.s + length, sizeof(path.s) - length, format, args);
	return path;
}

struct syspath syspath(const char *format, ...)
{
	struct syspath path;
	va_list args;

	va_start(args, format);
	path = path_format(format, args);
	va_end(args);
	return path;
}

bool sysfile_read(struct sysfile *file, const char *format, ...)
{
	va_list args;
	size_t length;
	FILE *stream;

	va_start(args, format);
	stream = fopen(path_format(format, args).s, "re");
	va_end(args);

	file->text[0] = '\0';
	if (!stream)
		return false;
	length = fread(file->text, 1, sizeof(file->text) - 1, stream);
	fclose(stream);
	if (length && file->text[length - 1] == '\n')
		length--;
	file->text[length] = '\0';
	return true;
}

bool sysfile_find(struct sysfile *value, const char *path, int separator, const char *key)
{
	FILE *stream = fopen(path, "re");
	autofree char *record = NULL;
	size_t room = 0;
	bool found = false;

	value->text[0] = '\0';
	if (!stream)
		return false;
	while (!found && getdelim(&record, &room, separator, stream) > 0)
		found = !strncmp(record, key, strlen(key));
	fclose(stream);
	if (found) {
		const char *text = record + strlen(key);

		text += strspn(text, " \t");
		snprintf(value->text, sizeof(value->text), "%.*s", (int)strcspn(text, "\n"), text);
	}
	return found;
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

void sysfile_format_list(const cpu_set_t *set, struct sysfile *list)
{
	size_t length = 0;

	list->text[0] = '\0';
	for (int first = 0, last; first < CPU_SETSIZE; first = last + 1) {
		last = first;
		if (!CPU_ISSET(first, set))
			continue;
		while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, set))
			last++;
		length +=
			snprintf(list->text + length, sizeof(list->text) - length,
				 last > first ? "%s%d-%d" : "%s%d", length ? "," : "", first, last);
	}
}
