// SPDX-License-Identifier: MIT
#include "place/names.h"

#include <stdio.h>
#include <string.h>

#include "sys/lock.h"
#include "sys/util.h"

#define ELLIPSIS "..."

atomic_uint place_count = OTHER_PLACES + 1;

static struct mutex lock; /* for adding; names never change */
static char names[MAX_PLACES][PLACE_SIZE];

const char *place_name(unsigned int place)
{
	return place == OTHER_PLACES ? "(other places)" : names[place];
}

/* The end of a path says more than its beginning. */
static void shorten(char *fitting, const char *name)
{
	size_t length = strlen(name);
	const char *rest = name;

	if (length >= PLACE_SIZE) {
		rest += length - (PLACE_SIZE - sizeof(ELLIPSIS));
		while ((*rest & 0xc0) == 0x80) /* within a character of UTF-8 */
			rest++;
	}
	snprintf(fitting, PLACE_SIZE, "%s%s", rest == name ? "" : ELLIPSIS, rest);
}

unsigned int place_get(const char *name)
{
	char fitting[PLACE_SIZE];
	unsigned int place = 0;

	shorten(fitting, name);
	mutex_lock(&lock);
	while (place < place_count && strcmp(place_name(place), fitting) != 0)
		place++;
	if (place == MAX_PLACES) {
		place = OTHER_PLACES;
	} else if (place == place_count) {
		memcpy(names[place], fitting, strlen(fitting));
		place_count++;
	}
	mutex_unlock(&lock);
	return place;
}
