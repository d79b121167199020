/* SPDX-License-Identifier: MIT */
/* Looking up symbols from inside a library that replaces dlsym(). */
#ifndef CUMOOR_PRELOAD_SYMBOLS_H
#define CUMOOR_PRELOAD_SYMBOLS_H

#include <stdbool.h>
#include <stddef.h>

typedef void *(*dlsym_fn)(void *handle, const char *name);

/* The C library's dlsym(), and the one that the program would have had without the layer. */
dlsym_fn dlsym_of_libc(void);
dlsym_fn dlsym_of_program(void);

/* A sanitizer calls dlsym() as it starts, before its own checks can run. */
#define before_sanitizers __attribute__((no_sanitize("address", "thread", "undefined")))

#define MAX_SYMBOLS 512

/* A struct of pointers to a library's functions, in the order of @names. */
struct symbols {
	void *table;
	const char *const *names;
	size_t count;
	_Atomic bool found;
};

/* Fill the table from @handle, unless another thread has. This leaves no dlerror(). */
void symbols_take(struct symbols *symbols, void *handle);

/* The address at which the object that holds @code is loaded, or NULL. */
const void *object_of(const void *code);

#endif
