/* SPDX-License-Identifier: MIT */
/* Hooks that only pass the gate, and so need not know their calls' signatures. */
#ifndef CUMOOR_PRELOAD_GATE_THUNKS_H
#define CUMOOR_PRELOAD_GATE_THUNKS_H

#include "preload/hooks.h"

/* One for each of gate/calls.h. They have no bypass: the library gets the driver's function. */
extern const struct hook thunks[];
extern const size_t thunk_count;

#endif
