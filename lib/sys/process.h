/* SPDX-License-Identifier: MIT */
/* The life of the process: fork and exit. */
#ifndef CUMOOR_SYS_PROCESS_H
#define CUMOOR_SYS_PROCESS_H

#include <stdatomic.h>

#include "sys/lock.h"
#include "sys/util.h"

/* Reasons why no call may take a fast path. One word, so that checking costs one load. */
enum {
	PROCESS_FORKED = 1 << 0,
	PROCESS_EXITING = 1 << 1,
	PROCESS_DEBUGGING = 1 << 2, /* tracing or poisoning */
};

extern atomic_uint process_flags;

/*
 * Start noticing fork and exit. Call it after the driver is up: exit handlers run in reverse
 * order, so ours then runs before the driver's.
 */
void process_watch(void);

enum exit_step {
	EXIT_CONTROL,
	EXIT_STAGING,
	EXIT_PAGE_CACHE,
	EXIT_SUMMARY,
	EXIT_REPORT,
	EXIT_LEDGER,
	EXIT_STEPS
};

/* Run @fn at exit, while the driver is still there, and never in a forked child. */
void process_at_exit(enum exit_step step, void (*fn)(void));

/*
 * Call before opening a file that must stay whole. It would take the number of a standard stream
 * that is closed, and the program would print into it. Reading or writing a plug fails as before.
 */
void process_plug_streams(void);

/* 0, or why the driver must not be called. */
int process_check(void);

#endif
