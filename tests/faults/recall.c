// SPDX-License-Identifier: MIT
/* Bringing a page of overflow home. */

#include "faults/sweep.h"
#include "suspend/filled.h"

static struct filled block;

static void set_up(void)
{
	leave_out_cgroups();
	configure("CUMOOR_OVERFLOW", "2M");
	start_with_limit("2M");
}

static void before(void)
{
	void *filler = alloc(PAGE, NULL);

	block = filled_new(NULL, 16 * KIB);
	HOLDS(stats().overflow_bytes == PAGE);
	release(filler, NULL);
}

static int attempt(void)
{
	return cumoor_overflow_recall(dev, &(uint64_t){ 0 });
}

static void check(int err)
{
	assert_whole(block);
	if (err)
		return;
	/* A failure may only have kept the idle page from making room. */
	HOLDS(!attempt() && !stats().overflow_bytes);
	assert_whole(block);
	release(block.ptr, NULL);
}

/* Calls fail only alone. Between two mappings of a page, a recall waits until there is memory. */
TEST_LOOP(a_recall_loses_nothing, 2)
{
	sweep(&(struct scene){ set_up, before, attempt, check }, _i);
}
