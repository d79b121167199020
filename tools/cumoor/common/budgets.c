// SPDX-License-Identifier: MIT
#include "common/budgets.h"

#include <dirent.h>
#include <limits.h>
#include <string.h>

#include "common/util.h"
#include "cumoor_ioctl.h"

#define BUDGETS CUMOOR_SYSFS_PATH "/budgets"

static json_t *json_count(const char *text)
{
	uint64_t count = strtoull(text, NULL, 10);

	return count > INT64_MAX ? json_null() : json_integer((json_int_t)count);
}

/* NULL if it is closed to this user, or has just gone. */
static json_t *budget_read(const char *id)
{
	static const struct {
		const char *name;
		json_t *(*convert)(const char *text);
	} files[] = {
		{ "cgroup", json_text },       { "card", json_text },
		{ "limit_bytes", json_count }, { "share_ppm", json_count },
		{ "used_bytes", json_count },  { "peak_bytes", json_count },
		{ "refusals", json_count },
	};
	json_t *budget = json_object();
	char text[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (!read_first_line(text, sizeof(text), BUDGETS "/%s/%s", id, files[i].name)) {
			json_decref(budget);
			return NULL;
		}
		json_object_set_new(budget, files[i].name, files[i].convert(text));
	}
	return budget;
}

json_t *budgets_read(void)
{
	json_t *list = json_array();
	struct dirent **entries = NULL;
	int count = scandir(BUDGETS, &entries, NULL, versionsort);

	for (int i = 0; i < count; i++) {
		json_t *budget = budget_read(entries[i]->d_name);

		if (budget)
			json_array_append_new(list, budget);
		free(entries[i]);
	}
	free(entries);
	return list;
}

struct bound_text budget_bound(const json_t *budget)
{
	bool sized = json_is_integer(json_object_get(budget, "limit_bytes"));
	json_int_t share = budget_number(budget, "share_ppm");
	struct bound_text text = { "" };

	if (sized)
		snprintf(text.s, sizeof(text.s), "%s", SIZE(budget_number(budget, "limit_bytes")));
	if (!sized || share < CUMOOR_WHOLE_CARD)
		snprintf(text.s + strlen(text.s), sizeof(text.s) - strlen(text.s), "%s%.4g%%",
			 sized ? ", " : "", 100.0 * (double)share / CUMOOR_WHOLE_CARD);
	return text;
}
