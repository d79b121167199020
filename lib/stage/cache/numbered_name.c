// SPDX-License-Identifier: MIT
#include "stage/cache/numbered_name.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define OF_LENGTH 4 /* "-of-" */

static bool is_of(const char *text)
{
	return (!strncmp(text, "-of-", OF_LENGTH) || !strncmp(text, "_of_", OF_LENGTH)) &&
	       isdigit((unsigned char)text[OF_LENGTH]);
}

/* The last "N-of-M" counts: "fold-1-of-5-00002-of-00003" is the second shard of a fold. */
bool numbered_name_parse(const char *name, struct numbered_name *member)
{
	for (int end = (int)strlen(name); end > 0; end--) {
		int start = end;

		if (!is_of(name + end))
			continue;
		while (start && isdigit((unsigned char)name[start - 1]))
			start--;
		*member = (struct numbered_name){ name,
						  start,
						  end - start,
						  name + end,
						  strtoul(name + start, NULL, 10),
						  strtoul(name + end + OF_LENGTH, NULL, 10) };
		if (member->digits && member->number <= member->total)
			return true;
	}
	return false;
}
