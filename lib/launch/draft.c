// SPDX-License-Identifier: MIT
#include "launch/draft.h"

#include <stdarg.h>
#include <stdio.h>

void lines_add(struct lines *lines, const char *format, ...)
{
	va_list args;
	char *line;

	va_start(args, format);
	if (lines->count < MAX_LINES && vasprintf(&line, format, args) >= 0)
		lines->items[lines->count++] = line;
	else
		lines->lost = true;
	va_end(args);
}

void lines_free(struct lines *lines)
{
	while (lines->count)
		free(lines->items[--lines->count]);
}
