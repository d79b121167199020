// SPDX-License-Identifier: MIT
/* More buffers than the device and pinned memory hold: they go to the spill file, and come back. */

#include "faults/sweep.h"
#include "rig/buffers.h"

#define SIZE (260 * KIB) /* too large to be copied without the workers */
#define COUNT 8

static struct cumoor_buffer *buffers[COUNT];
static unsigned char *bytes, *found;
static void *ballast, *pinned_ballast;
static size_t written;
static struct cumoor_access held; /* acquired, until its release succeeds */

static void set_up(void)
{
	leave_out_cgroups();
	configure("CUMOOR_PINNED_LIMIT", "4M");
	start_with_limit("2M");
	bytes = random_bytes(SIZE + COUNT, 1);
	found = random_bytes(SIZE, 2);
}

/*
 * Nothing touches it, so it is cheaper than larger buffers. It leaves room for two on the device,
 * and for two beside the staging slots, which need the pinned pool to be one region.
 */
static void add_ballast(void)
{
	ballast = alloc(2 * MIB - 2 * SIZE, NULL);
	OK(cumoor_pinned_alloc_near(dev, 4 * MIB, &pinned_ballast));
	OK(cumoor_pinned_free(pinned_ballast));
	OK(cumoor_pinned_alloc_near(dev, MIB, &pinned_ballast));
}

static int let_go_of_held(void)
{
	if (held.ptr)
		TRY(cumoor_release(dev, &held, 1, NULL));
	held.ptr = NULL;
	return 0;
}

static int move(size_t index, enum cumoor_mode mode)
{
	held = (struct cumoor_access){ buffers[index], mode, NULL };
	TRY(cumoor_acquire(dev, &held, 1, NULL));
	if (mode == CUMOOR_READ)
		TRY(cumoor_copy(dev, found, held.ptr, SIZE, NULL));
	else
		TRY(cumoor_copy(dev, held.ptr, bytes + index, SIZE, NULL));
	return let_go_of_held();
}

static int attempt(void)
{
	for (; written < COUNT; written++) {
		if (!buffers[written])
			TRY(cumoor_buffer_create(SIZE, &buffers[written]));
		TRY(move(written, CUMOOR_OVERWRITE));
	}
	for (size_t i = 0; i < 2; i++) {
		TRY(move(i, CUMOOR_READ));
		HOLDS(!memcmp(found, bytes + i, SIZE));
	}
	return 0;
}

static void check(int err)
{
	HOLDS(!let_go_of_held());
	if (err)
		return;
	HOLDS(moved(dev, CUMOOR_DEVICE_TO_FILE) + moved(NULL, CUMOOR_HOST_TO_FILE));
	release(ballast, NULL);
	OK(cumoor_pinned_free(pinned_ballast));
	for (written = COUNT; written; buffers[written] = NULL) {
		written--;
		HOLDS(buffer_is(buffers[written], bytes + written));
		cumoor_buffer_unref(buffers[written]);
	}
}

SWEEP(a_spill_loses_no_buffer, set_up, add_ballast, attempt, check)
