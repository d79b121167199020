// SPDX-License-Identifier: MIT
#include "gres.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* An item is NAME[:TYPE]:COUNT, and may end with details in brackets, which may hold commas. */
static const char *next_item(const char *item)
{
	item += strcspn(item, ",(");
	if (*item == '(')
		item += strcspn(item, ")");
	item += strcspn(item, ",");
	return *item ? item + 1 : NULL;
}

static bool is_named(const char *item, const char *name)
{
	return strcspn(item, ":,(") == strlen(name) && !strncmp(item, name, strlen(name));
}

static double count_of(const char *item)
{
	size_t length = strcspn(item, ",(");
	const char *colon = memrchr(item, ':', length);
	char *unit;
	double count;

	if (!strncmp(item + length, "(CNT:", strlen("(CNT:"))) /* where no card is named */
		colon = strchr(item + length, ':');
	if (!colon)
		return 0;
	count = (double)strtoull(colon + 1, &unit, 10);
	return *unit == 'K' ? count * 1024 : count;
}

static double total_of(const char *list, const char *name)
{
	double total = 0;

	for (const char *item = list; item; item = next_item(item))
		if (is_named(item, name))
			total += count_of(item);
	return total;
}

/* From Slurm 24.05 on, details such as "(0/4,1/8)" give the job's shards of each card's own. */
static double largest_fraction(const char *item)
{
	const char *details = item + strcspn(item, ",(");
	double largest = 0;
	char *end;

	for (bool more = *details == '('; more; details = end, more = *end == ',') {
		double taken = (double)strtoull(details + 1, &end, 10);
		double all = *end == '/' ? (double)strtoull(end + 1, &end, 10) : 0;

		if (all > 0 && taken / all > largest)
			largest = taken / all;
	}
	return largest;
}

double gres_share(const char *allocated, const char *present)
{
	double taken = total_of(allocated, "shard"), all = total_of(present, "shard"), share = 0;

	if (!taken)
		return 1;
	for (const char *item = allocated; item; item = next_item(item))
		if (is_named(item, "shard") && largest_fraction(item) > share)
			share = largest_fraction(item);
	/* Earlier releases give only counts. By default they deal shards evenly among the cards. */
	if (!share && all)
		share = taken * total_of(present, "gpu") / all;
	return share < 1 ? share : 1;
}
