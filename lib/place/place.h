/* SPDX-License-Identifier: MIT */
/* Places: the line of Python, or the native function, that is allocating. */
#ifndef CUMOOR_PLACE_PLACE_H
#define CUMOOR_PLACE_PLACE_H

#include "place/names.h"
#include "sys/settings.h"
#include "sys/util.h"

/*
 * The place of a call that will return to @address with @stack as its stack pointer. It cannot
 * fail, and leaves the thread's message alone. A call from somewhere new may block on a file.
 */
unsigned int place_find(const void *address, const void *stack);

/* For a block of @size, in the function that the caller has called. */
static always_inline unsigned int place_of_caller(size_t size)
{
	if (size < settings.least_with_place)
		return NO_PLACE;
	return place_find(__builtin_return_address(0), __builtin_dwarf_cfa());
}

#endif
