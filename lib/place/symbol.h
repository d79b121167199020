/* SPDX-License-Identifier: MIT */
/* Which loaded file and which function an address is in. */
#ifndef CUMOOR_PLACE_SYMBOL_H
#define CUMOOR_PLACE_SYMBOL_H

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

/* The program or a library. It must stay loaded, as one does that has a frame on our stack. */
struct object {
	const char *path; /* "" for the program */
	uintptr_t base;
	const ElfW(Phdr) * segments;
	size_t segment_count;
	uint64_t unloads; /* how many libraries the process had unloaded by then */
};

struct symbol {
	char name[512]; /* mangled */
	uintptr_t start;
};

bool object_find(uintptr_t address, struct object *object);
bool object_contains(const struct object *object, uintptr_t address);

/* Without its folder. */
const char *object_name(const struct object *object);

/* This reads the file's own table, since programs export next to nothing that dladdr() could see.
 */
bool symbol_find(const struct object *object, uintptr_t address, struct symbol *symbol);

#endif
