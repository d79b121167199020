// SPDX-License-Identifier: MIT
/*
 * All of a device's memory passes behind device fences: from one stream to another, and then to a
 * charge. The blocks are large enough to have places.
 */

#include "faults/sweep.h"

#define SIZE (4 * MIB)

static cumoor_stream streams[2];
static void *block; /* that could not be freed */

static void set_up(void)
{
	leave_out_cgroups();
	start_with_limit("4M");
	streams[0] = new_stream(true);
	streams[1] = new_stream(false);
}

static int attempt(void)
{
	struct cumoor_charge *charge;
	int err;

	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		TRY(cumoor_alloc(dev, SIZE, streams[i], &block));
		TRY(cumoor_use(dev, block, streams[!i]));
		TRY(i ? cumoor_free(dev, block, CUMOOR_STREAM_ALL)
		      : cumoor_free_cached(dev, block));
		block = NULL;
	}
	TRY(cumoor_charge_create(CUMOOR_CHARGE_DEVICE, 0, "theirs", SIZE, &charge));
	HOLDS(!stats().reserved_bytes);
	err = cumoor_charge_set(charge, SIZE, SIZE);
	cumoor_charge_destroy(charge);
	return err ? err : cumoor_sync(dev, CUMOOR_STREAM_ALL);
}

static void check(int err)
{
	HOLDS(!cumoor_free(dev, block, streams[0]));
	block = NULL;
	HOLDS(!stats().used_bytes && !stats().outside_reserved_bytes);
}

SWEEP_WITHOUT_FILES(memory_that_passes_behind_device_fences_is_never_lost, set_up, NULL, attempt,
		    check)
