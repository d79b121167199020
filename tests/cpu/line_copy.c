// SPDX-License-Identifier: MIT
/*
 * Check each method of copying that this processor has, and print its name. It needs only the C
 * library, so that test_line_copy.py can build it for another processor.
 */
#include "stage/cpu/line_copy.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define ROOM (64 * KIB) /* a whole number of pages on any machine */
#define MARGIN (2UL * CACHE_LINE)
#define UNTOUCHED 0xee

static const struct line_copy_method *method;
static enum stores stores;
static bool interleave;
static char *source, *target, margin[MARGIN];

/* Between two pages that may not be touched. */
static char *map_fenced(void)
{
	char *all = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (all == MAP_FAILED || mprotect(all + ROOM, ROOM, PROT_READ | PROT_WRITE)) {
		perror("mmap");
		exit(1);
	}
	return all + ROOM;
}

static void check(size_t to, size_t from, size_t size)
{
	char *dst = target + MARGIN + to;

	memset(dst - MARGIN, UNTOUCHED, size + 2 * MARGIN);
	line_copy_by(method, interleave, dst, source + from, size, stores);
	line_copy_fence();
	if (!memcmp(dst, source + from, size) && !memcmp(dst - MARGIN, margin, MARGIN) &&
	    !memcmp(dst + size, margin, MARGIN))
		return;
	fprintf(stderr,
		"%s, stores %d, interleave %d: %zu bytes from offset %zu to offset %zu are wrong\n",
		method->name, stores, interleave, size, from, to);
	exit(1);
}

/* The copy changes its ways at 512 bytes, and at each multiple of 16 KiB. */
static void check_all(void)
{
	for (size_t to = 0; to < CACHE_LINE; to++) {
		for (size_t size = 0; size < 700; size++)
			check(to, ROOM - size, size);
		for (size_t from = 0; from < CACHE_LINE; from++)
			check(to, from, 16 * KIB + 200 + from);
		for (size_t size = 16 * KIB - 1; size <= 16 * KIB + CACHE_LINE; size++)
			check(to, ROOM - size, size);
		check(to, 0, 48 * KIB + to);
		check(to, ROOM - 60 * KIB - 1, 60 * KIB + 1);
	}
}

int main(void)
{
	uint64_t state = 1;

	source = map_fenced();
	target = map_fenced();
	memset(margin, UNTOUCHED, MARGIN);
	for (size_t i = 0; i < ROOM; i++)
		source[i] = (char)random_next(&state);
	for (size_t i = 0; i < line_copy_method_count; i++) {
		method = &line_copy_methods[i];
		if (!method->is_usable())
			continue;
		for (int way = 0; way < 4; way++) {
			interleave = way % 2;
			stores = way / 2 ? STORES_CACHED : STORES_NONTEMPORAL;
			check_all();
		}
		puts(method->name);
	}
	line_copy(target, source, ROOM, STORES_NONTEMPORAL);
	line_copy_fence();
	return memcmp(target, source, ROOM) != 0;
}
