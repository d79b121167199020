// SPDX-License-Identifier: MIT
#include "launch/installation.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

#include "sys/settings.h"
#include "sys/util.h"

/* From PREFIX/bin or PREFIX/lib one step leads to the prefix, and from PREFIX/lib/TRIPLET two. */
#define STEPS_TO_PREFIX 2

/* Several Pythons may share a prefix, each with another release of the package. */
#define WHEEL_RECORD "cumoor-" CUMOOR_VERSION ".dist-info"
#define WHEEL_LAYER "/../cumoor/lib/" LAYER_FILE

/* The file that holds this code: the library, or a program that has it linked in. */
static char *own_file(void)
{
	struct link_map *map;
	Dl_info info;

	if (!dladdr1(&settings, &info, (void **)&map, RTLD_DL_LINKMAP))
		return NULL;
	return realpath(*map->l_name ? map->l_name : "/proc/self/exe", NULL);
}

static char *find_in(const char *folder, const char *name)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
		return NULL;
	return realpath(path, NULL);
}

char *installation_hook(void)
{
	autofree char *file = own_file();
	char *place = dirname(file), *found = NULL;

	for (int i = 0; file && i < STEPS_TO_PREFIX && !found; i++) {
		place = dirname(place);
		found = find_in(place, HOOK_FOLDER);
	}
	return found;
}

/* The first match of @pattern below @folder, whose own name is no pattern. */
static char *match_in(const char *folder, const char *pattern)
{
	char path[3 * PATH_MAX], *end = path, *found = NULL;
	glob_t matches;

	for (; *folder; folder++) {
		if (*folder != '/')
			*end++ = '\\';
		*end++ = *folder;
	}
	snprintf(end, PATH_MAX, "/%s", pattern);
	if (!glob(path, 0, NULL, &matches))
		found = realpath(matches.gl_pathv[0], NULL);
	globfree(&matches);
	return found;
}

/*
 * The layer lies beside the library. A wheel's tool has the library linked in, and the layer is in
 * the package: below the prefix or, after `pip install --target`, directly in it.
 */
char *installation_layer(void)
{
	autofree char *file = own_file();
	const char *folder = dirname(file);

	if (!file)
		return NULL;
	return find_in(folder, LAYER_FILE) ?:
	       match_in(folder, "../lib*/python*/*-packages/" WHEEL_RECORD WHEEL_LAYER) ?:
	       find_in(folder, "../" WHEEL_RECORD WHEEL_LAYER);
}
