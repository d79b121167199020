// SPDX-License-Identifier: MIT
/* The moves that a program asks for: a written buffer, one from a file, and a wrapped one. */

#include "faults/sweep.h"
#include "rig/buffers.h"

#define SIZE (16 * KIB)

static struct cumoor_buffer *written, *stored, *wrapped;
static unsigned char *bytes;
static cumoor_stream s;
static bool unwrapped;
static void *block;
static int fd;

static void set_up(void)
{
	leave_out_cgroups();
	start_with_limit("16M");
	s = new_stream(true);
	bytes = random_bytes(SIZE + 2, 1);
	fd = open_data(bytes + 1, SIZE);
}

static void before(void)
{
	written = new_buffer(SIZE);
	OK(cumoor_copy(dev, acquire(dev, written, CUMOOR_OVERWRITE, s), bytes, SIZE, s));
	let_go(dev, written, CUMOOR_OVERWRITE, s);
	OK(cumoor_buffer_from_file(fd, 0, SIZE, &stored));
	block = alloc(SIZE, s);
	OK(cumoor_copy(dev, block, bytes + 2, SIZE, s));
	OK(cumoor_buffer_wrap(dev, block, SIZE, s, &wrapped));
	unwrapped = false;
}

static int attempt(void)
{
	TRY(cumoor_buffer_expect(written, CUMOOR_NEVER));
	TRY(cumoor_prefetch_over(dev, stored, written));
	if (!unwrapped)
		TRY(cumoor_buffer_unwrap(dev, wrapped, s));
	unwrapped = true;
	TRY(cumoor_prefetch_over(dev, written, stored));
	TRY(cumoor_prefetch_after(dev, wrapped, s));
	return cumoor_evict(dev, wrapped);
}

static void check(int err)
{
	struct cumoor_buffer *buffers[] = { written, stored, wrapped };
	struct cumoor_access access = { stored, CUMOOR_READ, NULL };

	/* A read that has failed in the background fails the next acquire, and no later one. */
	if (err && !cumoor_acquire(dev, &access, 1, s))
		let_go(dev, stored, CUMOOR_READ, s);
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		assert_holds(acquire(dev, buffers[i], CUMOOR_READ, s), bytes + i, SIZE, s);
		let_go(dev, buffers[i], CUMOOR_READ, s);
		if (!err)
			cumoor_buffer_unref(buffers[i]);
	}
	if (!err)
		release(block, s);
}

SWEEP(a_move_loses_no_buffer, set_up, before, attempt, check)
