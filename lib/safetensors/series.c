// SPDX-License-Identifier: MIT
#include "safetensors/series.h"

#include <string.h>

#include "safetensors/path.h"
#include "stage/cache/numbered_name.h"
#include "sys/error.h"

bool is_numbered(const char *name)
{
	return numbered_name_parse(name, &(struct numbered_name){ 0 });
}

static int by_series(const struct numbered_name *a, const struct numbered_name *b)
{
	int sign = a->stem == b->stem ? strncmp(a->name, b->name, a->stem) : a->stem - b->stem;

	return sign ? sign : strcmp(a->tail, b->tail);
}

static int by_series_and_number(const void *left, const void *right)
{
	const struct numbered_name *a = left, *b = right;
	int sign = by_series(a, b);

	return sign ? sign : compare_u64(a->number, b->number);
}

/* A series from 0 must reach its total too: gpt-oss has 00000-of-00002 to 00002-of-00002. */
static int check_whole(const struct numbered_name *members, size_t count)
{
	unsigned long next = members->number ? 1 : 0;

	for (size_t i = 0; i < count && !by_series(members, &members[i]); i++)
		next += members[i].number == next;
	if (next > members->total)
		return 0;
	return fail(-ENODATA, "a shard is missing: there is %s, but no %.*s%0*lu%s", members->name,
		    members->stem, members->name, members->digits, next, members->tail);
}

static int check_members(const struct numbered_name *members, size_t count, const char *other)
{
	int err = check_whole(members, count);

	for (size_t i = 1; i < count && !err; i++) {
		if (!by_series(&members[i - 1], &members[i]))
			continue;
		other = members[i].name;
		err = check_whole(&members[i], count - i);
	}
	if (err || !other)
		return err;
	return fail(-EINVAL,
		    "no index says whether %s belongs with %s: name one file, or give the shards a "
		    "folder of their own",
		    other, members->name);
}

int series_check(const struct name_list *paths)
{
	autofree struct numbered_name *members = calloc(paths->count + 1, sizeof(*members));
	const char *other = NULL;
	size_t count = 0;

	if (!members)
		return fail_no_memory();
	for (size_t i = 0; i < paths->count; i++) {
		const char *name = basename(paths->items[i]);

		if (numbered_name_parse(name, &members[count]))
			count++;
		else
			other = name;
	}
	qsort(members, count, sizeof(*members), by_series_and_number);
	return count ? check_members(members, count, other) : 0;
}
