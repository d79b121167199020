// SPDX-License-Identifier: MIT
#include "memory/tag.h"

#include <string.h>

#include "cumoor.h"
#include "sys/error.h"
#include "sys/lock.h"
#include "sys/process.h"

atomic_uint tag_count = 1;
_Thread_local uint16_t tag_of_thread;

static struct mutex lock; /* for adding; names never change */
static char names[MAX_TAGS][64];

const char *tag_name(unsigned int tag)
{
	return names[tag];
}

int tag_find(const char *name)
{
	for (unsigned int i = 0, count = tag_count; i < count; i++)
		if (!strcmp(names[i], name))
			return (int)i;
	return -1;
}

static int tag_add(const char *name)
{
	size_t length = strlen(name);
	int tag;

	if (length >= sizeof(names[0]))
		return fail(-ENAMETOOLONG, "the tag \"%s\" is longer than %zu bytes", name,
			    sizeof(names[0]) - 1);
	mutex_lock(&lock);
	tag = tag_find(name);
	if (tag < 0 && tag_count < MAX_TAGS) {
		memcpy(names[tag_count], name, length + 1);
		tag = (int)tag_count++;
	}
	mutex_unlock(&lock);
	if (tag < 0)
		return fail(-ENOSPC, "cannot add the tag \"%s\": there are %d already", name,
			    MAX_TAGS - 1);
	return tag;
}

int tag_get(const char *name)
{
	int number = tag_find(name);

	return number < 0 ? tag_add(name) : number;
}

int cumoor_tag_set(const char *tag)
{
	int number, err = process_check();

	if (err)
		return err;
	number = tag ? tag_get(tag) : 0;
	if (number < 0)
		return number;
	tag_of_thread = number;
	return 0;
}
