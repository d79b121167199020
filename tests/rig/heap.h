/* SPDX-License-Identifier: MIT */
/* The host's memory, and the sanitizers that watch it. */
#ifndef CUMOOR_RIG_HEAP_H
#define CUMOOR_RIG_HEAP_H

#include "rig/rig.h"
#include "rig/spied.h"

/* malloc() and its kin, mmap() and pthread_create(), on any thread and in any library. */
extern struct spied allocations;

/* What malloc() has handed out and not got back. */
size_t heap_bytes(void);

/* Whether ASan or TSan is slowing everything down. */
bool sanitized(void);
bool under_tsan(void);

/* How many of a long loop's @turns there is time for. */
int affordable(int turns);

/*
 * For a test that maps gigabytes and touches little of them. TSan's shadow is in huge pages, which
 * suits most tests, but would here have the kernel clear one for every mapping.
 */
void expect_sparse_memory(void);

/* Set in a child whose parent had other threads: what only their stacks held would seem lost. */
extern bool leaks_excused;

#endif
