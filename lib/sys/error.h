/* SPDX-License-Identifier: MIT */
/* The thread's last failure. Its message is one line, escaped as in text.h. */
#ifndef CUMOOR_SYS_ERROR_H
#define CUMOOR_SYS_ERROR_H

#include <errno.h>
#include <stdarg.h>

#include "sys/util.h"

struct error_text {
	char s[2048];
};

/* Format and escape one. A @tail that is not NULL follows it, after a colon. */
void message_compose(struct error_text *out, const char *format, va_list args, const char *tail);

void error_set(const char *format, ...) printf_like(1, 2);

/* The same, followed by a colon and the text of @err, a negative errno. */
void error_set_errno(int err, const char *format, ...) printf_like(2, 3);

/* Put "context: " before the current message. */
void error_prefix(const char *format, ...) printf_like(1, 2);

/* To tell afterwards whether a function of the caller's has left a message. */
void error_clear(void);
bool error_is_set(void);

/* For carrying a message to another thread, or past clean-up that may itself fail. */
void error_save(struct error_text *text);
void error_restore(const struct error_text *text);

/* Each sets the message and evaluates to @err. Macros, so that analysers see the result. */
#define fail(err, ...) (error_set(__VA_ARGS__), (err))
#define fail_errno(err, ...) (error_set_errno(err, __VA_ARGS__), (err))
#define fail_within(err, ...) (error_prefix(__VA_ARGS__), (err))
#define fail_no_memory() fail(-ENOMEM, "out of host memory")
#define fail_null() fail(-EINVAL, "%s: a required argument is NULL", __func__)

/* -errno, after a call that has failed. */
static inline int last_errno(void)
{
	int err = -errno;

	return err < 0 ? err : -EIO;
}

/* fail_errno() with that. */
#define fail_last_errno(...)                    \
	({                                      \
		int last_ = last_errno();       \
		fail_errno(last_, __VA_ARGS__); \
	})

/* Copy a public struct to the caller's, which may be from an older or a newer header. */
int struct_copy_out(void *theirs, const void *ours);

/* The other way, into one that is zero but for its size. Members that we lack must be zero. */
int struct_copy_in(void *ours, const void *theirs);

#endif
