// SPDX-License-Identifier: MIT
/* The variables that make a rank's Python interpreters load cumoor's start-up hook. */

#include <string.h>

#include "launch/installation.h"
#include "launch/planner.h"
#include "sys/settings.h"

/* Python runs only the first sitecustomize on its path. Ours then runs the next. */
static void export_path(struct planner *planner, const char *hook)
{
	const char *path = secure_getenv("PYTHONPATH");
	size_t first = path ? strcspn(path, ":") : 0;

	if (!path || !*path)
		lines_add(&planner->environment, "PYTHONPATH=%s", hook);
	else if (first != strlen(hook) || strncmp(path, hook, first) != 0)
		lines_add(&planner->environment, "PYTHONPATH=%s:%s", hook, path);
}

void python_export(struct planner *planner)
{
	autofree char *hook = NULL;

	if (!settings.python && settings.offload_activations)
		planner_warn(planner, "activations are not offloaded, since that needs cumoor's "
				      "allocator and CUMOOR_PYTHON is off");
	if (!settings.python && !settings.fast_load)
		return;
	if (settings.python)
		lines_add(&planner->environment, "CUMOOR_PYTHON=on");
	hook = installation_hook();
	if (hook && !strchr(hook, ':'))
		export_path(planner, hook);
	else
		planner_warn(planner,
			     "%s " HOOK_FOLDER " %s, so only a Python with the cumoor package "
			     "installed will notice cumoor",
			     hook ? "the path of" : "this installation's",
			     hook ? "has a colon" : "is missing");
}
