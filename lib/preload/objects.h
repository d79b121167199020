/* SPDX-License-Identifier: MIT */
/*
 * The symbols of loaded objects, read without the loader's lock: a constructor may hold that while
 * it waits at the gate.
 */
#ifndef CUMOOR_PRELOAD_OBJECTS_H
#define CUMOOR_PRELOAD_OBJECTS_H

#include <link.h>
#include <stdint.h>

/* Call @fn for each function that @object exports. */
void exports_walk(const struct link_map *object,
		  void (*fn)(const char *name, void *function, void *data), void *data);

/* Call @fn for the names that the loaded objects are linked to, some of them more than once. */
void imports_walk(void (*fn)(const char *name));

/* How many objects have ever been loaded. */
uint64_t objects_loaded(void);

#endif
