/* SPDX-License-Identifier: MIT */
/* Other processes: the small programs beside the tests, and peers that are forked from a test. */
#ifndef CUMOOR_PRELOAD_SUPPORT_PROCESSES_H
#define CUMOOR_PRELOAD_SUPPORT_PROCESSES_H

#include "preload/support/driver.h"

/* A path from this program's folder. It lives as long as the test. */
const char *built(const char *path);

/* Run a program in this environment. It must succeed. Returns what it printed, errors included. */
#define RUN(...) run_program((const char *const[]){ __VA_ARGS__, NULL })
const char *run_program(const char *const *argv);

/* Send this process's standard error to the file "errors". */
void capture_errors(void);

/* Ask this process as another would, through its control channel. */
#define PATIENCE_NS 20000000000ULL
int suspend_self(uint64_t patience_ns);
int resume_self(void);

int count_occurrences(const char *text, const char *words);

/* Run @fn in a child, which must be forked before the driver starts. Each has its end of a link. */
struct peer {
	pid_t pid;
	int link;
} peer_start(void (*fn)(int link));

/* It must have ended well. */
void peer_finish(struct peer peer);
void peer_kill(struct peer peer);

void tell(int link, const void *message, size_t size);
void hear(int link, void *message, size_t size);

/* Let the other side go on, or wait until it does. */
void pass_turn(int link);
void await_turn(int link);

#endif
