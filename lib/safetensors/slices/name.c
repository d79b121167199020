// SPDX-License-Identifier: MIT
#include "safetensors/slices/name.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define OF " of "

struct list_text list_format(const uint64_t *numbers, size_t count)
{
	struct list_text text = { "[" };
	char *at = text.s + 1;

	for (size_t i = 0; i < min_u64(count, BOX_DIMS); i++)
		at += sprintf(at, "%s%" PRIu64, i ? "," : "", numbers[i]);
	stpcpy(at, count > BOX_DIMS ? ",...]" : "]");
	return text;
}

char *slice_name(const char *array, const struct box *box)
{
	char ranges[2 * sizeof(struct list_text)] = "", *at = ranges, *name;

	for (size_t i = 0; i < box->dims; i++)
		at += sprintf(at, "%s%" PRIu64 ":%" PRIu64, i ? "," : "", box->start[i],
			      box->start[i] + box->count[i]);
	if (asprintf(&name, "%s[%s]" OF "%s", array, ranges, list_format(box->shape, box->dims).s) <
	    0)
		return NULL;
	return name;
}

/* A number below 2^63 with no sign and no leading zero, and then the character @after. */
static bool take_number(const char **at, char after, uint64_t *number)
{
	size_t digits = strspn(*at, "0123456789");

	if (!digits || (digits > 1 && **at == '0') || (*at)[digits] != after)
		return false;
	*number = strtoull(*at, NULL, 10);
	*at += digits + 1;
	return *number <= INT64_MAX;
}

bool slice_parse(const struct cumoor_tensor *tensor, struct box *box, size_t *length)
{
	const char *name = tensor->name, *shape = strrchr(name, '[');
	const char *ranges = shape ? memrchr(name, '[', shape - name) : NULL;

	if (!ranges || !tensor->dims || tensor->dims > BOX_DIMS)
		return false;
	*length = ranges++ - name;
	shape++;
	box->dims = tensor->dims;
	for (size_t i = 0; i < box->dims; i++) {
		char after = i + 1 < box->dims ? ',' : ']';
		uint64_t end;

		box->count[i] = tensor->shape[i];
		if (!take_number(&ranges, ':', &box->start[i]) ||
		    !take_number(&ranges, after, &end) ||
		    !take_number(&shape, after, &box->shape[i]) || end > box->shape[i] ||
		    end != box->start[i] + box->count[i])
			return false;
	}
	return !*shape && strrchr(name, '[') == ranges + strlen(OF) &&
	       !strncmp(ranges, OF, strlen(OF));
}
