/* SPDX-License-Identifier: MIT */
/* The module's budgets, from sysfs. */
#ifndef CUMOOR_TOOL_COMMON_BUDGETS_H
#define CUMOOR_TOOL_COMMON_BUDGETS_H

#include <jansson.h>

/*
 * An array, oldest first, of those that this user may read. Each is an object with the files of its
 * folder as keys. A limit_bytes that bounds nothing is null.
 */
json_t *budgets_read(void);

static inline json_int_t budget_number(const json_t *budget, const char *key)
{
	return json_integer_value(json_object_get(budget, key));
}

static inline const char *budget_text(const json_t *budget, const char *key)
{
	return json_string_value(json_object_get(budget, key));
}

struct bound_text {
	char s[48];
};

/* Its size, its share of a card, or both. */
struct bound_text budget_bound(const json_t *budget);

#endif
