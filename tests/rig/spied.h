/* SPDX-License-Identifier: MIT */
/* Calls that are counted and made to fail on request: the driver's, the heap's and the files'. */
#ifndef CUMOOR_RIG_SPIED_H
#define CUMOOR_RIG_SPIED_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>

struct spied {
	atomic_uint calls;
	atomic_uint fail_in; /* the call this many from now fails; 0 for none */
	atomic_bool lasting; /* and so do all later ones */
	atomic_bool fail_always;
	atomic_int error; /* with what; each kind of call has its own default */
};

/* Count a call, and say whether it is to fail. */
static inline bool spied_fails(struct spied *spied)
{
	unsigned int left = spied->fail_in;

	spied->calls++;
	while (left && !(left == 1 && spied->lasting) &&
	       !atomic_compare_exchange_weak(&spied->fail_in, &left, left - 1))
		;
	return left == 1 || spied->fail_always;
}

/* The C library's function that one of the rig's stands in for. */
#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

#endif
