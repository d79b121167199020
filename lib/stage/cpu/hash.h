/* SPDX-License-Identifier: MIT */
/* xxHash's XXH3 of 64 bits, in the processor's widest registers. All ways give the same result. */
#ifndef CUMOOR_STAGE_CPU_HASH_H
#define CUMOOR_STAGE_CPU_HASH_H

#include "sys/util.h"

typedef uint64_t hash_fn(const void *bytes, size_t size);

/* The fastest that this processor can run. */
hash_fn *hash_choose(void);

/* The same source, compiled for each set of instructions. The first needs only SSE2 or NEON. */
hash_fn hash_baseline, hash_avx2, hash_avx512;

#endif
