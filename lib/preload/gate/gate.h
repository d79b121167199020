/* SPDX-License-Identifier: MIT */
/*
 * The gate, which holds back the program's driver calls while its memory is away.
 *
 * A thread raises its own flag and then looks at the gate. Whoever closes the gate does that and
 * then looks at every flag. All four accesses are sequentially consistent, so one side sees the
 * other. While the gate is open, a call writes only to its own thread's cache line.
 */
#ifndef CUMOOR_PRELOAD_GATE_GATE_H
#define CUMOOR_PRELOAD_GATE_GATE_H

#include <stdatomic.h>

#include "preload/layer.h"

/* None is ever freed: a later thread takes it over. */
struct gate_flag {
	_Alignas(64) atomic_bool inside;
	atomic_bool taken;
	struct gate_flag *next;
};

struct gate_thread {
	struct gate_flag *flag; /* NULL before its first call */
	unsigned int depth;	/* of its calls; only the outermost can be held back */
};

extern _Thread_local struct gate_thread gate_thread __attribute__((tls_model("initial-exec")));
extern atomic_uint gate_claims; /* 0 while it is open */

void gate_enter_slowly(void);

static inline void gate_enter(void)
{
	struct gate_flag *flag = gate_thread.flag;

	if (gate_thread.depth++)
		return;
	if (flag)
		atomic_store(&flag->inside, true);
	if (!flag || atomic_load(&gate_claims))
		gate_enter_slowly();
}

/* Release, so that whoever sees the flag down also sees what the call has done. */
static inline void gate_leave(void)
{
	if (!--gate_thread.depth && gate_thread.flag)
		atomic_store_explicit(&gate_thread.flag->inside, false, memory_order_release);
}

/* In place of gate_enter(), for the library. It may hold locks, and holds back its own work. */
static inline void gate_go_round(void)
{
	gate_thread.depth++;
}

static inline bool gate_is_inside(void)
{
	return gate_thread.depth;
}

/* Whether the thread's call is the program's own, and is inside no other. */
static inline bool gate_is_outermost(void)
{
	return gate_thread.depth == 1;
}

/* The program may have a way round the gate, so that must never close. @why is kept. */
void gate_condemn(const char *why);

/* Offer it to the library. */
void gate_start(void);

#endif
