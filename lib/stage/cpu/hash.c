// SPDX-License-Identifier: MIT
#include "stage/cpu/hash.h"

hash_fn *hash_choose(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512f"))
		return hash_avx512;
	if (__builtin_cpu_supports("avx2"))
		return hash_avx2;
#endif
	return hash_baseline;
}
