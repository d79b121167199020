/* SPDX-License-Identifier: MIT */
/*
 * A stand-in for libcuda, for machines with no GPU. It keeps those of the driver's rules that
 * cumoor depends on, and runs no device code. This is what a test may read and set, under the name
 * "standin".
 */
#ifndef CUMOOR_STANDIN_STANDIN_H
#define CUMOOR_STANDIN_STANDIN_H

#include <stdatomic.h>
#include <stdint.h>

#define STANDIN_VERSION 12080
#define STANDIN_CARDS 2
#define STANDIN_CARD_BYTES ((uint64_t)4 << 30)
#define STANDIN_CONTEXT_BYTES ((uint64_t)64 << 20) /* what each context takes of its card */
#define STANDIN_PCI "0000:F%d:00.0"
#define STANDIN_NAME "Stand-in GPU"
#define STANDIN_MIG "STANDIN_MIG" /* a variable that makes each card a slice */

/*
 * The one kernel. Its arguments are a device address and a uint64_t, and each of its threads mixes
 * that into one word there. A launch that is lost, repeated or out of turn changes the result.
 */
#define STANDIN_KERNEL ((void *)0x3141)

static inline uint64_t standin_mix(uint64_t word, uint64_t value)
{
	return word * 31 + value;
}

/* This variable makes it a later driver, whose new calls are in future.h. */
#define STANDIN_LATER "STANDIN_LATER"
#define STANDIN_LATER_VERSION 20010

struct standin {
	/* Set these. Work on memory that has gone sets the fault too, and a reset clears it. */
	atomic_int fault; /* a CUresult that every call in a context then gives */
	atomic_bool too_many_peers;
	_Atomic uint64_t stack_bytes; /* that the next launch must take of its card */

	/* Of the calls that make or queue something: the one that takes this to 0 gives `failure`.
	 */
	atomic_int calls_to_failure, failure;
	atomic_bool failure_lasts; /* then the count stays at 1, and all later ones fail too */

	/* Read these. They are this process's, also where CUMOOR_HOST_CARDS shares the cards. */
	_Atomic uint64_t used_bytes[STANDIN_CARDS];
	_Atomic uint64_t pinned_bytes;
	atomic_uint failures;
	atomic_uint stale_uses; /* of destroyed handles, which may crash the real driver */
};

#endif
