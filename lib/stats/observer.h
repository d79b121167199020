/* SPDX-License-Identifier: MIT */
/* What this layer does for those below it; see sys/observer.h. And what it does at exit. */
#ifndef CUMOOR_STATS_OBSERVER_H
#define CUMOOR_STATS_OBSERVER_H

#include "sys/observer.h"

struct memory;

/* Open the file of CUMOOR_TRACE, if that is set. What it holds stays until the first event. */
int trace_open(void);
uint64_t trace_alloc(int device, size_t size, unsigned int stream, const char *tag,
		     const char *place, uint64_t reserved);
void trace_use(uint64_t id, unsigned int stream);
void trace_free(uint64_t id, unsigned int stream, bool cached);

void publish_start(void);

/* Show CUMOOR_STATS_SUSPENDED or its like, and the figures, at once: the process may be frozen
 * next. */
void publish_state(unsigned int state);

void explain_full(struct pool *pool, size_t size, bool over_budget);
void explain_refused_charge(struct memory *memory, uint64_t size, uint64_t limit);
void summary_print(void);
void leaks_report_all(void);

#endif
