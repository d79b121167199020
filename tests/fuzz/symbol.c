// SPDX-License-Identifier: MIT
/* A program's file, in which places look up functions. The same bytes are also a mangled name. */

#include "place/symbol.h"

#include "fuzz/target.h"
#include "place/demangle.h"

#define BASE 0x10000
#define MOST_SEGMENTS 4

/* With nothing to spare, so that a sanitizer sees every overrun. */
static void try_name(const char *text, size_t length, size_t room)
{
	char *symbol = strndup(text, length), *name = malloc(room);

	memset(name, 'x', room);
	demangle(symbol, name, room);
	REQUIRE(memchr(name, '\0', room));
	free(symbol);
	free(name);
}

/* A file is read only if its segments are those that were loaded. */
static size_t copy_segments(const uint8_t *data, size_t size, ElfW(Phdr) * segments)
{
	ElfW(Ehdr) header;
	size_t count;

	if (size < sizeof(header))
		return 0;
	memcpy(&header, data, sizeof(header));
	count = header.e_phnum % (MOST_SEGMENTS + 1);
	if (header.e_phoff > size || count * sizeof(*segments) > size - header.e_phoff)
		return 0;
	memcpy(segments, data + header.e_phoff, count * sizeof(*segments));
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	ElfW(Phdr) segments[MOST_SEGMENTS];
	struct object object = { put_file("program", data, size), BASE, segments,
				 copy_segments(data, size, segments), 0 };
	struct symbol symbol;

	for (uintptr_t address = BASE; address < BASE + 2; address++) {
		if (!symbol_find(&object, address, &symbol))
			continue;
		REQUIRE(memchr(symbol.name, '\0', sizeof(symbol.name)));
		try_name(symbol.name, sizeof(symbol.name), 72);
	}
	try_name((const char *)data, size, 1 + size % 72);
	return 0;
}
