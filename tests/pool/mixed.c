// SPDX-License-Identifier: MIT
/* Mixed sub-pools: what a replay may overwrite goes to no other stream. */

#include "rig/kernel.h"

#define SIZE (4 * MIB)

/* New streams inherit idle timelines from the 64th on, so this many go round all of those. */
#define MANY_STREAMS 200

static struct cumoor_pool *pool;

static void start_mixed(const char *limit)
{
	start_with_limit(limit);
	kernels_load();
	OK(cumoor_pool_create(dev, CUMOOR_POOL_MIXED, &pool));
}

static void begin(cumoor_stream s)
{
	OK(cumoor_capture_begin(dev, s, pool));
	OK(PLATFORM(graph_begin, s));
}

static void end(cumoor_stream s)
{
	void *graph;

	OK(PLATFORM(graph_end, s, &graph));
	OK(cumoor_capture_end(dev, s));
	OK(PLATFORM(graph_destroy, graph));
}

static void *block_on(cumoor_stream s)
{
	void *block;

	OK(cumoor_pool_alloc(pool, SIZE, s, &block));
	return block;
}

static void *temporary_on(cumoor_stream s)
{
	void *block = block_on(s);

	paint(block, SIZE, 1, s);
	release(block, s);
	return block;
}

TEST(a_mixed_pool_gives_a_warm_ups_memory_to_the_capture)
{
	cumoor_stream s;
	void *early, *late;

	start_mixed("4M");
	s = new_stream(true);
	OK(cumoor_pool_alloc(pool, SIZE, s, &early));
	release(early, s);
	OK(cumoor_sync(dev, s));
	begin(s);
	ck_assert_ptr_eq(temporary_on(s), early);
	end(s);
	OK(cumoor_pool_alloc(pool, SIZE, s, &late));
	ck_assert_ptr_eq(late, early);
}

/* The other stream allocates outside a capture in turn 0, and in one of its own in turn 1. */
TEST_LOOP(a_mixed_pool_keeps_a_graphs_temporaries_for_its_stream, 2)
{
	cumoor_stream s, other;
	void *temporary, *block;

	start_mixed("16M");
	s = new_stream(true);
	other = new_stream(true);
	begin(s);
	temporary = temporary_on(s);
	end(s);
	OK(cumoor_pool_alloc(pool, SIZE, s, &block));
	release(block, s);
	OK(cumoor_sync(dev, s));
	if (_i)
		begin(other);
	for (int i = 0; i < 3; i++) {
		OK(cumoor_pool_alloc(pool, SIZE, other, &block));
		ck_assert_ptr_ne(block, temporary);
	}
	FAILS(-ENOMEM, "out of memory", cumoor_pool_alloc(pool, SIZE, other, &block));
	if (_i)
		end(other);
	begin(s);
	ck_assert_ptr_eq(temporary_on(s), temporary);
	end(s);
}

TEST(a_mixed_pools_block_that_a_capture_frees_waits_for_the_work_before_it)
{
	cumoor_stream s, other;
	struct gate *gate;
	void *early, *late;

	start_mixed("8M");
	s = new_stream(true);
	other = new_stream(false);
	OK(cumoor_pool_alloc(pool, SIZE, s, &early));
	paint(early, SIZE, 1, s);
	gate = gate_close(s);
	inspect(early, SIZE, 1, s);
	begin(s);
	release(early, s);
	end(s);
	gate_open_soon(gate);
	OK(cumoor_pool_alloc(pool, SIZE, other, &late));
	paint(late, SIZE, 2, other);
	assert_intact(other);
	assert_intact(s);
}

/* As a server does. The driver may give each stream the handle of the one before. */
static void serve_requests(const void *graphs_memory)
{
	for (int i = 0; i < MANY_STREAMS; i++) {
		cumoor_stream s = new_stream(false);
		void *block = block_on(s);

		ck_assert_ptr_ne(block, graphs_memory);
		release(block, s);
		OK(cumoor_sync(dev, s));
		OK(cumoor_stream_destroy(dev, s));
	}
}

/* The ways in which a stream comes to hold memory that a graph uses. */
enum origin {
	TEMPORARY,
	REUSED_TEMPORARY,
	RESTORED,
	OLDER_THAN_THE_CAPTURE,
	MADE_BESIDE_THE_CAPTURE,
	ORIGINS
};

/* In odd turns the stream is destroyed. The limit leaves the requests room for one block. */
TEST_LOOP(no_new_stream_inherits_a_graphs_memory, 2 * ORIGINS)
{
	enum origin origin = _i / 2;
	cumoor_stream s, capturing;
	void *block = NULL;

	start_mixed("8M");
	s = new_stream(false);
	capturing = origin <= REUSED_TEMPORARY ? s : new_stream(true);
	if (origin == OLDER_THAN_THE_CAPTURE)
		block = block_on(s);
	begin(capturing);
	if (origin == MADE_BESIDE_THE_CAPTURE)
		block = block_on(s);
	if (block)
		paint(block, SIZE, 1, capturing);
	else
		block = temporary_on(capturing);
	end(capturing);
	if (origin == REUSED_TEMPORARY)
		ck_assert_ptr_eq(block_on(s), block);
	if (origin == RESTORED)
		OK(cumoor_pool_restore(pool, block, SIZE, s));
	if (origin != TEMPORARY)
		release(block, s);
	OK(cumoor_sync(dev, s));
	if (_i % 2)
		OK(cumoor_stream_destroy(dev, s));
	serve_requests(block);
}

/* Else the block would be freed into the lane of whichever stream had inherited the timeline. */
TEST(a_live_block_stays_its_streams_for_a_later_capture)
{
	cumoor_stream s, capturing;
	void *block;

	start_mixed("8M");
	s = new_stream(false);
	capturing = new_stream(true);
	block = block_on(s);
	serve_requests(block);
	begin(capturing);
	paint(block, SIZE, 1, capturing);
	end(capturing);
	release(block, s);
	OK(cumoor_sync(dev, s));
	serve_requests(block);
	ck_assert_ptr_eq(block_on(s), block);
}

static void *allocate_on_own_stream(void *graphs_memory)
{
	ck_assert_ptr_ne(block_on(CUMOOR_STREAM_PER_THREAD), graphs_memory);
	return NULL;
}

TEST(each_threads_own_stream_is_another_stream)
{
	cumoor_stream s = CUMOOR_STREAM_PER_THREAD;
	void *temporary;

	start_mixed("8M");
	begin(s);
	temporary = temporary_on(s);
	end(s);
	run_in_thread(allocate_on_own_stream, temporary);
	ck_assert_ptr_eq(block_on(s), temporary);
}

/* It is attached in turn 1, and only then can it be told from a later stream with its handle. */
TEST_LOOP(a_side_stream_gets_its_temporaries_back_in_the_next_capture, 2)
{
	cumoor_stream s, side;
	void *temporaries[2];

	start_mixed("8M");
	s = new_stream(false);
	side = new_stream(_i);
	for (int i = 0; i < 2; i++) {
		begin(s);
		OK(cumoor_stream_wait(dev, side, dev, s));
		temporaries[i] = temporary_on(side);
		OK(cumoor_stream_wait(dev, s, dev, side));
		end(s);
	}
	ck_assert_ptr_eq(temporaries[0], temporaries[1]);
	ck_assert_int_eq(block_on(side) == temporaries[0], _i);
}
