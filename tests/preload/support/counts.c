// SPDX-License-Identifier: MIT
#include "preload/support/counts.h"

#include <sched.h>

#include "preload/support/kinds.h"

#define UNSTAGED_BYTES (128 * MIB)

struct cumoor_stats stats_on(int card)
{
	struct cumoor_stats result = { .struct_size = sizeof(result) };
	struct cumoor_device *device = NULL;

	if (card != PINNED)
		OK(cumoor_device_get(card, &device));
	OK(cumoor_stats_get(device, &result));
	return result;
}

uint64_t used_on(int card)
{
	struct cumoor_stats now = stats_on(card);

	return now.used_bytes + now.outside_used_bytes;
}

uint64_t reserved_on(int card)
{
	struct cumoor_stats now = stats_on(card);

	return now.reserved_bytes + now.outside_reserved_bytes;
}

void assert_nothing_held(void)
{
	trim_driver();
	start();
	OK(cumoor_trim(dev, 0));
	OK(cumoor_trim(NULL, 0));
	ck_assert_uint_eq(used_on(0), 0);
	ck_assert_uint_eq(reserved_on(0), 0);
	ck_assert_uint_eq(used_on(PINNED), 0);
	ck_assert_uint_eq(reserved_on(PINNED), 0);
}

bool is_pool_block(CUdeviceptr ptr)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };

	return !cumoor_block_find((void *)ptr, &block);
}

uint64_t staged_bytes(void)
{
	struct cumoor_stats now = stats_on(0);

	return now.traffic[CUMOOR_HOST_TO_DEVICE].bytes + now.traffic[CUMOOR_DEVICE_TO_HOST].bytes;
}

void start_staging(void)
{
	CUdeviceptr ptr = allocate(STAGED_SIZE);
	void *bytes = calloc(1, STAGED_SIZE);
	cpu_set_t cpus;

	if (!sched_getaffinity(0, sizeof(cpus), &cpus) && CPU_COUNT(&cpus) < 2)
		skip("copies are staged only with two processors or more");
	for (size_t done = 0; done <= UNSTAGED_BYTES; done += STAGED_SIZE)
		CU(cuMemcpyHtoD_v2(ptr, bytes, STAGED_SIZE));
	CU(cuMemFree_v2(ptr));
	free(bytes);
}
