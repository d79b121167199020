/* SPDX-License-Identifier: MIT */
/*
 * The symbols of loaded objects, reached without the loader's lock: a constructor may hold that
 * while it waits at the gate.
 */
#ifndef CUMOOR_PRELOAD_OBJECTS_H
#define CUMOOR_PRELOAD_OBJECTS_H

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

/* The loaded segment of @object that holds @address, or NULL. */
const Elf64_Phdr *segment_holding(const struct dl_phdr_info *object, const void *address);

/* Call @fn for each function that @object exports. */
void exports_walk(const struct link_map *object,
		  void (*fn)(const char *name, void *function, void *data), void *data);

/* From now on, the loader binds @name of @object to @function. One thread at a time may do this. */
bool export_redirect(const struct link_map *object, const char *name, const void *function);

/* Call @fn for the names that the loaded objects are linked to, some of them more than once. */
void imports_walk(void (*fn)(const char *name));

/* How many objects have ever been loaded. */
uint64_t objects_loaded(void);

#endif
