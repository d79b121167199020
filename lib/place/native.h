/* SPDX-License-Identifier: MIT */
/* The place of a call from native code: the innermost function that is the program's own. */
#ifndef CUMOOR_PLACE_NATIVE_H
#define CUMOOR_PLACE_NATIVE_H

#include <stdint.h>

/* See place_find(). */
unsigned int native_place(uintptr_t address, uintptr_t stack);

#endif
