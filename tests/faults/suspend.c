// SPDX-License-Identifier: MIT
/* A suspend that fails leaves the blocks running, and a resume that fails leaves them whole. */

#include <sys/stat.h>

#include "faults/sweep.h"
#include "suspend/filled.h"

static struct filled blocks[2];
static bool suspended;
static char on_disk[300];

/* Beside its margin, the host has room for the small block. The sweep's own folder is no disk. */
static void set_up(void)
{
	OK(mkdir(on_disk, 0700) && errno != EEXIST);
	configure("CUMOOR_SPILL_DIR", on_disk);
	write_text("root/proc/meminfo", "MemTotal: 1048576 kB\nMemAvailable: 131080 kB\n");
	configure("CUMOOR_SYSROOT", "root");
	start_with_limit("16M");
}

static void before(void)
{
	blocks[0] = filled_new(NULL, 100);
	blocks[1] = filled_new("weights", 300 * KIB);
}

static int attempt(void)
{
	if (!suspended)
		TRY(cumoor_suspend(dev, NULL, 0));
	suspended = true;
	TRY(cumoor_resume(dev, NULL, 0));
	suspended = false;
	return 0;
}

static void check(int err)
{
	HOLDS(!stats().suspended_bytes == !suspended);
	HOLDS(stats().suspended_bytes + stats().reserved_bytes == 2 * PAGE);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		(suspended ? assert_suspended : assert_whole)(blocks[i]);
		if (!err)
			release(blocks[i].ptr, NULL);
	}
}

TEST_LOOP(a_suspend_and_a_resume_lose_nothing, 3 * 3)
{
	skip_unless_scratch_is_a_disk();
	snprintf(on_disk, sizeof(on_disk), "%s/spill", scratch_root);
	sweep(&(struct scene){ set_up, before, attempt, check }, _i);
}
