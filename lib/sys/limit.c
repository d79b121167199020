// SPDX-License-Identifier: MIT
#include "sys/limit.h"

#include <string.h>

#include "sys/settings.h"
#include "sys/size.h"

const char *limit_name(bool pinned)
{
	return pinned ? "CUMOOR_PINNED_LIMIT" : "CUMOOR_DEVICE_LIMIT";
}

const char *limit_text(bool pinned)
{
	return (pinned ? settings.pinned_limit : settings.device_limit) ?: "";
}

/* The record outlives a change of the variable, so it counts only while its PART is the value. */
const char *limit_whole(bool pinned)
{
	const char *record = pinned ? settings.pinned_limit_origin : settings.device_limit_origin;
	const char *part = limit_text(pinned);
	size_t length = strlen(part);
	uint64_t bytes;

	if (!record || !length || strncmp(record, part, length) != 0 || record[length] != '/' ||
	    setting_is_overridden(limit_name(pinned)))
		return NULL;
	record += length + 1;
	return !*record || !size_parse_limit(record, 0, &bytes) ? record : NULL;
}

bool limit_is_set(bool pinned)
{
	return *(limit_whole(pinned) ?: limit_text(pinned));
}
