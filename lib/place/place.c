// SPDX-License-Identifier: MIT
#include "place/place.h"

#include "cumoor.h"
#include "place/interpreter.h"
#include "place/native.h"
#include "place/python.h"
#include "sys/process.h"

static atomic_bool any_given;
static _Thread_local unsigned int given; /* by cumoor_place_set() */

/*
 * Relaxed is enough for both: a thread that has been given a place has set the flag itself, and a
 * child has had its own set. In a child, the locks here may be held for good.
 */
unsigned int place_find(const void *address, const void *stack)
{
	unsigned int place;

	if (unlikely(atomic_load_explicit(&process_flags, memory_order_relaxed) & PROCESS_FORKED))
		return NO_PLACE;
	if (unlikely(atomic_load_explicit(&any_given, memory_order_relaxed)) && given)
		return given;
	place = interpreter_is_linked() ? python_place() : NO_PLACE;
	return place ?: native_place((uintptr_t)address, (uintptr_t)stack);
}

const char *cumoor_place_get(void)
{
	return place_name(place_of_caller(GIB));
}

int cumoor_place_set(const char *place)
{
	int err = process_check();

	if (err)
		return err;
	any_given = true;
	given = place ? place_get(place) : NO_PLACE;
	return 0;
}
