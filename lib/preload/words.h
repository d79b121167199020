/* SPDX-License-Identifier: MIT */
/*
 * Handing on a call whose signature is not known. On both architectures an integer or a pointer
 * takes one register or one word of the stack, which the caller owns. So more words are handed on
 * than the longest call has, and the callee ignores those that it does not expect. Those are the
 * caller's own variables, and must never be written, not even with what they held. A tail call
 * might do that, so there must be none.
 */
#ifndef CUMOOR_PRELOAD_WORDS_H
#define CUMOOR_PRELOAD_WORDS_H

#include <stdint.h>

/* clang-format off */
#define WORDS(W) W(a), W(b), W(c), W(d), W(e), W(f), W(g), W(h), \
		 W(i), W(j), W(k), W(l), W(m), W(n), W(o), W(p)
/* clang-format on */
#define AS_PARAMETER(word) uintptr_t word
#define AS_ARGUMENT(word) word
#define PARAMETERS WORDS(AS_PARAMETER)
#define ARGUMENTS WORDS(AS_ARGUMENT)

#endif
