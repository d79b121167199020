/* SPDX-License-Identifier: MIT */
/* Which files of a folder make its model. */
#ifndef CUMOOR_MODEL_FOLDER_H
#define CUMOOR_MODEL_FOLDER_H

#include <stdbool.h>
#include <stddef.h>

struct paths {
	char **items;
	size_t count, room;
};

/* Either one index, or safetensors files. Free @paths even after a failure. */
int folder_choose(const char *folder, struct paths *paths);
void paths_free(struct paths *paths);

bool has_suffix(const char *name, const char *suffix);

/* The first @length bytes of @folder, then @name; malloc'ed. */
char *path_join(const char *folder, size_t length, const char *name);

#endif
