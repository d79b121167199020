/* SPDX-License-Identifier: MIT */
/* Failing each allocation, each driver call and each file call in turn, through a piece of work. */
#ifndef CUMOOR_FAULTS_SWEEP_H
#define CUMOOR_FAULTS_SWEEP_H

#include "rig/files.h"

/* Only attempt() meets failures. It returns the first, and after one it is called again. */
struct scene {
	void (*set_up)(void); /* once in a process */
	void (*before)(void); /* each turn; may be NULL */
	int (*attempt)(void);
	void (*check)(int err); /* after each attempt. After one that succeeded, free everything. */
};

/* Each of the three kinds of call fails in each of three ways: see enum manner. */
#define SWEEP(name, ...)                                   \
	TEST_LOOP(name, 3 * 3)                             \
	{                                                  \
		sweep(&(struct scene){ __VA_ARGS__ }, _i); \
	}

/* For work that makes no file calls, which are every third way. */
#define SWEEP_WITHOUT_FILES(name, ...)                              \
	TEST_LOOP(name, 3 * 2)                                      \
	{                                                           \
		sweep(&(struct scene){ __VA_ARGS__ }, _i + _i / 2); \
	}

void sweep(const struct scene *scene, int way);

/*
 * Within set_up(). To learn how much memory there is, the library reads the limit of every cgroup
 * above this process. Those same calls would be most of the turns, and load.c fails them already.
 * This hides the rest of /proc too, which a save needs.
 */
void leave_out_cgroups(void);

/* Within attempt(): return if the call fails. */
#define TRY(call)                    \
	do {                         \
		int err_ = (call);   \
		if (err_)            \
			return err_; \
	} while (0)

/* ck_assert(), with the failure that came before. */
#define HOLDS(condition) ((condition) ? (void)0 : sweep_fail(#condition, __FILE__, __LINE__))
void sweep_fail(const char *what, const char *file, int line);

/* Whether all of @buffer, read on the host, is @bytes. */
bool buffer_is(struct cumoor_buffer *buffer, const void *bytes);

#endif
