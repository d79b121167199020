// SPDX-License-Identifier: MIT
/* The Itanium C++ ABI has the grammar. This stops at the first thing that it does not know. */
#include "place/demangle.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ANONYMOUS "_GLOBAL__N"

/* @at is at a length. Gives the identifier that follows it. */
static const char *identifier(const char *at, size_t *length)
{
	char *start;
	size_t claimed = strtoul(at, &start, 10);

	*length = strnlen(start, claimed);
	return start;
}

static const char *past(const char *at, char end)
{
	at = strchrnul(at, end);
	return *at ? at + 1 : at;
}

/* From a template's "I" past its "E"; or else to an empty text. */
static const char *skip_arguments(const char *at)
{
	size_t depth = 0, length;

	do {
		if (isdigit((unsigned char)*at)) {
			at = identifier(at, &length);
			at += length;
		} else if (*at == 'L' && islower((unsigned char)at[1])) { /* a number */
			at = past(at, 'E');
		} else if (*at == 'S' && islower((unsigned char)at[1])) { /* of std:: */
			at += 2;
		} else if (strchr("DLX", *at)) {
			return "";
		} else if (strchr("AST", *at)) { /* an array's size, or something named earlier */
			at = past(at, '_');
		} else {
			depth += strchr("FIJN", *at) ? 1 : *at == 'E' ? -1 : 0;
			at++;
		}
	} while (depth);
	return at;
}

void demangle(const char *symbol, char *name, size_t room)
{
	const char *at = strncmp(symbol, "_Z", 2) ? "" : symbol + 2;
	size_t qualifiers = strspn(at, "ZNVKROL"), length, used = 0;
	bool nested = memchr(at, 'N', qualifiers);

	for (at += qualifiers; isdigit((unsigned char)*at) && used < room && (nested || !used);) {
		at = identifier(at, &length);
		if (strncmp(at, ANONYMOUS, strlen(ANONYMOUS)) != 0)
			used += snprintf(name + used, room - used, "%s%.*s", used ? "::" : "",
					 (int)length, at);
		at += length;
		at = *at == 'I' ? skip_arguments(at) : at;
		at += *at == 'L'; /* what follows is static */
	}
	if (!used)
		snprintf(name, room, "%s", symbol);
}
