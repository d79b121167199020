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

#endif
