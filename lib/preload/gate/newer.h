/* SPDX-License-Identifier: MIT */
/*
 * The calls of a driver that is newer than gate/calls.h. The driver itself says which those are.
 * Each gets a hook that passes the gate, and a program that may get round the gate condemns it.
 */
#ifndef CUMOOR_PRELOAD_GATE_NEWER_H
#define CUMOOR_PRELOAD_GATE_NEWER_H

#include "preload/hooks.h"

/* NULL unless it is such a call. The first use calls the driver, so it must not come from there. */
const struct hook *newer_named(const char *name);
const struct hook *newer_for(const void *function);

/*
 * The layer cannot export their names. So condemn the gate if the program is linked to one, and
 * have libraries that are loaded later bound to their hooks.
 */
void newer_check_links(void);

#endif
