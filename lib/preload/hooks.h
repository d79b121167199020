/* SPDX-License-Identifier: MIT */
/* A hook for each call of calls.h, and the same call exported for programs that link the driver. */
#ifndef CUMOOR_PRELOAD_HOOKS_H
#define CUMOOR_PRELOAD_HOOKS_H

#include "preload/driver.h"

struct hook {
	const char *name;
	void *const *original; /* in `driver` or `nvml` */
	bool (*find)(void);    /* makes that valid */
	void *function;
	void *bypass; /* for the library, whose calls are not counted again */
	void *export; /* NULL for a newer call */
};

const struct hook *hook_named(const char *name);

/* The driver's function, or NULL if it lacks that or is not loaded. */
void *hook_original(const struct hook *hook);

/*
 * What a call that binds to the export must reach: the hook, or a library that stands between the
 * layer and the driver, and will get the hook when it asks for the next. NULL if there is neither.
 */
void *hook_destination(const struct hook *hook);

/*
 * Failing that, a function of that name in a library that was opened with RTLD_LOCAL, or NULL. Some
 * define their own, to load the driver when it is first called. This is in dlsym.c.
 */
void *hook_namesake(const struct hook *hook);

#endif
