// SPDX-License-Identifier: MIT
/* xxHash picks its vector code by the compiler's flags, so this is built for each HASH_NAME. */

#define XXH_INLINE_ALL
#define XXH_NO_PREFETCH /* its input is in the cache */
#include <xxhash.h>

#include "stage/cpu/hash.h"

uint64_t HASH_NAME(const void *bytes, size_t size)
{
	return XXH3_64bits(bytes, size);
}
