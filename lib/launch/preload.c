// SPDX-License-Identifier: MIT
/* The variables that make a rank's programs load the layer, or no longer load it. */

#include <libgen.h>
#include <string.h>

#include "launch/installation.h"
#include "launch/planner.h"
#include "sys/settings.h"

#define PRELOAD "LD_PRELOAD"
#define PRELOAD_SEPARATORS ": "
#define SEARCH_PATH "LD_LIBRARY_PATH"
#define SEARCH_SEPARATORS ":;"

static const char *variable(const char *name)
{
	return secure_getenv(name) ?: "";
}

/* Of any installation: two layers would count everything twice. */
static bool is_layer(const char *entry)
{
	const char *slash = strrchr(entry, '/');

	return !strcmp(slash ? slash + 1 : entry, LAYER_FILE);
}

/* Make the list @first, which may be empty, and then the user's own entries. */
static void export_list(struct planner *planner, const char *first)
{
	const char *inherited = variable(PRELOAD);
	char *entries = strdup(inherited), *rest = entries, *end;
	char *list = entries ? malloc(strlen(first) + strlen(inherited) + 2) : NULL;

	if (!list) {
		planner->environment.lost = true;
		free(entries);
		return;
	}
	end = stpcpy(list, first);
	for (const char *entry; (entry = strsep(&rest, PRELOAD_SEPARATORS));)
		if (*entry && !is_layer(entry))
			end = stpcpy(stpcpy(end, *list ? ":" : ""), entry);
	if (strcmp(list, inherited) != 0)
		lines_add(&planner->environment, PRELOAD "=%s", list);
	free(list);
	free(entries);
}

static bool is_searched(const char *folder)
{
	for (const char *entry = variable(SEARCH_PATH); *entry; entry += !!*entry) {
		size_t length = strcspn(entry, SEARCH_SEPARATORS);

		if (length == strlen(folder) && !strncmp(entry, folder, length))
			return true;
		entry += length;
	}
	return false;
}

/* The search path may hold a space, which the list may not. Last there, it hides the least. */
static void export_by_name(struct planner *planner, const char *folder)
{
	const char *path = variable(SEARCH_PATH);

	if (!is_searched(folder))
		lines_add(&planner->environment, SEARCH_PATH "=%s%s%s", path, *path ? ":" : "",
			  folder);
	export_list(planner, LAYER_FILE);
}

/* Without a GPU the layer has nothing to do, and an outer plan may have found one that serves. */
static bool layer_is_missed(const struct planner *planner)
{
	return planner->info.devices && !strcmp(settings.platform ?: "cuda", "cuda") &&
	       !strstr(variable(PRELOAD), LAYER_FILE);
}

static void remove_layer(struct planner *planner)
{
	if (strstr(variable(PRELOAD), LAYER_FILE))
		export_list(planner, "");
}

static void add_layer(struct planner *planner, bool missed)
{
	autofree char *layer = installation_layer();

	if (layer && !strpbrk(layer, PRELOAD_SEPARATORS))
		export_list(planner, layer);
	else if (layer && !strpbrk(layer, SEARCH_SEPARATORS))
		export_by_name(planner, dirname(layer));
	else if (missed)
		planner_warn(planner,
			     "%s %s, so memory that programs take straight from CUDA is neither "
			     "counted nor limited: %s",
			     layer ?: "this installation's " LAYER_FILE,
			     layer ? "has a colon or semicolon in its path" : "is missing",
			     layer ? "install cumoor elsewhere"
				   : "build cumoor with CUDA's headers");
}

/* An admin's budget holds only through the layer. */
void preload_export(struct planner *planner)
{
	if (settings.layer == LAYER_OFF && !cumoor_job_is_budgeted())
		remove_layer(planner);
	else
		add_layer(planner, layer_is_missed(planner));
}

int preload_export_alone(struct planner *planner)
{
	if (cumoor_job_is_budgeted())
		add_layer(planner, true);
	else
		remove_layer(planner);
	return 0;
}
