// SPDX-License-Identifier: MIT
#include "rig/files.h"
#include "rig/kernel.h"
#include "rig/spy.h"

#define SIZE (4 * MIB)

/* Turn 0 is an unannounced capture of unattached streams; turn 1 is announced, and attached. */
#define BOTH_KINDS 2

static struct cumoor_pool *pool;
static bool announced;

static void begin(cumoor_stream s, bool announce)
{
	announced = announce;
	kernels_load();
	if (announce && !pool)
		OK(cumoor_pool_create(dev, 0, &pool));
	if (announce)
		OK(cumoor_capture_begin(dev, s, pool));
	OK(PLATFORM(graph_begin, s));
}

/* This fails if anything has ruined the capture. */
static void *end(cumoor_stream s)
{
	static void *graphs[4];
	static int count;

	OK(cumoor_capture_pool(dev, s, &pool));
	OK(PLATFORM(graph_end, s, &graphs[count]));
	if (announced)
		OK(cumoor_capture_end(dev, s));
	return graphs[count++];
}

static void *scribble(uint32_t value, cumoor_stream s)
{
	void *block = alloc(SIZE, s);

	paint(block, SIZE, value, s);
	inspect(block, SIZE, value, s);
	release(block, s);
	return block;
}

/* Take all the memory that is to be had, and see that a replay touches none of it. */
static void assert_graph_keeps_to_itself(void *graph, size_t expected, cumoor_stream s)
{
	void *blocks[16];
	size_t count = 0;

	OK(cumoor_trim(dev, 0));
	while (!cumoor_alloc(dev, SIZE, s, &blocks[count]))
		paint(blocks[count++], SIZE, 77, s);
	ck_assert_uint_eq(count, expected);
	OK(PLATFORM(graph_launch, graph, s));
	while (count--) {
		inspect(blocks[count], SIZE, 77, s);
		release(blocks[count], s);
	}
	assert_intact(s);
}

TEST_LOOP(a_graphs_memory_is_its_own_until_its_pool_is_destroyed, BOTH_KINDS)
{
	cumoor_stream s;
	void *graph;

	start_with_limit("16M");
	s = new_stream(_i);
	release(alloc(4 * SIZE, s), s);
	begin(s, _i);
	ck_assert_ptr_eq(scribble(1, s), scribble(2, s));
	graph = end(s);
	assert_graph_keeps_to_itself(graph, 3, s);

	FAILS(-EBUSY, "belongs to a graph", cumoor_pool_alloc(pool, 1, s, &graph));
	OK(cumoor_pool_destroy(pool, s));
	ck_assert_ptr_nonnull(alloc(4 * SIZE, s));
}

/* The risk: a side stream joins a capture, and its blocks are later handed to others. */
TEST_LOOP(a_side_streams_blocks_stay_the_graphs, BOTH_KINDS)
{
	cumoor_stream s, side;
	void *theirs;

	start_with_limit("16M");
	s = new_stream(_i);
	side = new_stream(_i);
	scribble(1, side);
	OK(cumoor_sync(dev, side));
	begin(s, _i);
	OK(cumoor_stream_wait(dev, side, dev, s));
	theirs = scribble(2, side);
	ck_assert_ptr_ne(scribble(3, s), theirs);
	OK(cumoor_stream_wait(dev, s, dev, side));
	assert_graph_keeps_to_itself(end(s), 2, side);
}

TEST_LOOP(an_older_block_freed_or_used_in_a_capture_stays_the_graphs, BOTH_KINDS)
{
	void *freed, *used, *graph;
	cumoor_stream s;

	start_with_limit("16M");
	s = new_stream(_i);
	freed = alloc(SIZE, s);
	used = alloc(SIZE, s);
	begin(s, _i);
	paint(freed, SIZE, 1, s);
	release(freed, s);
	paint(used, SIZE, 2, s);
	OK(cumoor_use(dev, used, s));
	graph = end(s);
	release(used, s);
	assert_graph_keeps_to_itself(graph, 2, s);
	OK(cumoor_pool_destroy(pool, s));
	ck_assert_ptr_nonnull(alloc(4 * SIZE, s));
}

TEST(a_capture_takes_no_memory_that_is_still_in_use)
{
	cumoor_stream s, busy;
	struct gate *gate;
	void *block;

	start_with_limit("4M");
	s = new_stream(false);
	busy = new_stream(true);
	gate = gate_close(busy);
	scribble(1, busy);
	begin(s, true);
	gate_open_soon(gate);
	block = alloc(SIZE, s);
	ck_assert(gate_is_open(gate));
	paint(block, SIZE, 2, s);
	end(s);
	assert_intact(busy);
}

TEST(graphs_that_share_a_pool_share_its_memory)
{
	cumoor_stream s, other;
	void *first;

	start();
	s = new_stream(true);
	other = new_stream(false);
	begin(s, true);
	first = scribble(1, s);
	FAILS(-EBUSY, "not ended", cumoor_pool_destroy(pool, other));
	end(s);
	begin(other, true);
	ck_assert_ptr_eq(scribble(2, other), first);
	end(other);
}

TEST(a_destroyed_pool_waits_for_the_last_replay)
{
	cumoor_stream s, other;
	struct gate *gate;
	void *graph;

	start_with_limit("4M");
	s = new_stream(false);
	other = new_stream(false);
	begin(s, false);
	scribble(1, s);
	graph = end(s);
	gate = gate_close(s);
	OK(PLATFORM(graph_launch, graph, s));
	OK(cumoor_pool_destroy(pool, s));
	gate_open_soon(gate);
	alloc(SIZE, other);
	ck_assert(gate_is_open(gate));
	assert_intact(s);
}

/* In turn 1 the block was used on an attached stream; in turn 0 it is the legacy stream's. */
TEST_LOOP(a_free_beside_a_capture_strands_nothing, 2)
{
	cumoor_stream s, owner;
	void *block;

	start_with_limit("64M");
	s = new_stream(true);
	owner = _i ? new_stream(false) : NULL;
	block = alloc(_i ? 64 * MIB : MIB, owner);
	if (_i)
		OK(cumoor_use(dev, block, new_stream(true)));
	else
		release(alloc(63 * MIB, NULL), NULL);
	begin(s, true);
	release(block, owner);
	paint(alloc(60 * MIB, s), 256, 1, s);
	end(s);
}

TEST(pinned_memory_comes_back_when_its_graph_is_released)
{
	cumoor_stream s;
	void *pinned, *graph;

	configure("CUMOOR_PINNED_LIMIT", "4M");
	start();
	s = new_stream(true);
	OK(cumoor_pinned_alloc(0, SIZE, &pinned));
	begin(s, true);
	OK(cumoor_copy(dev, alloc(SIZE, s), pinned, SIZE, s));
	graph = end(s);
	OK(cumoor_pinned_free(pinned));
	FAILS(-ENOMEM, "pinned", cumoor_pinned_alloc(0, SIZE, &pinned));
	delay(20000, s);
	OK(PLATFORM(graph_launch, graph, s));
	OK(cumoor_pool_destroy(pool, s));
	OK(cumoor_pinned_alloc(0, SIZE, &pinned));
}

TEST(a_graphs_block_is_not_poisoned)
{
	cumoor_stream s;
	void *block, *graph;

	configure("CUMOOR_POISON", "on");
	start();
	s = new_stream(true);
	begin(s, true);
	block = alloc(SIZE, s);
	inspect(block, SIZE, 7, s);
	graph = end(s);
	paint(block, SIZE, 7, s);
	release(block, s);
	OK(PLATFORM(graph_launch, graph, s));
	assert_intact(s);
}

static void *churn(void *data)
{
	cumoor_stream s = new_stream(false), other = new_stream(true);
	unsigned char *bytes = random_bytes(SIZE, 1);

	for (int i = 0; i < 100; i++) {
		void *block = alloc(SIZE + i * MIB, s);

		OK(cumoor_use(dev, block, other));
		OK(cumoor_copy(dev, block, bytes, i % 2 ? SIZE : KIB, s));
		release(block, s);
		release(alloc(KIB, other), other);
		if (i % 20 == 0) {
			OK(cumoor_trim(dev, 0));
			OK(cumoor_trim(NULL, 0));
		}
	}
	return NULL;
}

/* The risk: an event is polled while another thread captures, and the capture is ruined. */
TEST_LOOP(other_threads_go_on_during_a_capture, 2 * BOTH_KINDS)
{
	cumoor_stream s;
	void *graph;

	configure("CUMOOR_POOL", _i / 2 ? "plain" : "paged");
	start();
	s = new_stream(_i % 2);
	scribble(1, s);
	begin(s, _i % 2);
	scribble(2, s);
	run_in_thread(churn, NULL);
	graph = end(s);
	OK(PLATFORM(graph_launch, graph, s));
	assert_intact(s);
}

static void never(void *data)
{
	ck_abort();
}

TEST(what_cannot_be_captured_is_refused_and_ruins_nothing)
{
	unsigned char *bytes = random_bytes(KIB, 1), *pinned;
	int fd = open_data(bytes, KIB);
	cumoor_stream s;
	void *block;

	start();
	s = new_stream(false);
	block = alloc(KIB, s);
	OK(cumoor_pinned_alloc(0, KIB, (void **)&pinned));
	FAILS(-EINVAL, "not capturing", cumoor_capture_pool(dev, s, &pool));
	FAILS(-EINVAL, "no capture", cumoor_capture_end(dev, s));
	begin(s, false);
	FAILS(-ENOTSUP, "captures", cumoor_sync(dev, s));
	FAILS(-ENOTSUP, "captures", cumoor_read(dev, block, KIB, fd, 0, s));
	FAILS(-ENOTSUP, "captures", cumoor_copy(dev, block, bytes, KIB, s));
	FAILS(-ENOTSUP, "captures", cumoor_defer(dev, s, never, NULL));
	FAILS(-ENOTSUP, "captures", cumoor_stream_attach(dev, s));
	OK(cumoor_copy(dev, block, pinned, KIB, s));
	memcpy(pinned, bytes, KIB);
	OK(PLATFORM(graph_launch, end(s), s));
	assert_holds(block, bytes, KIB, s);
}

TEST_LOOP(a_restored_block_keeps_a_replays_output_from_the_next_capture, BOTH_KINDS)
{
	cumoor_stream s, other;
	void *first, *second;
	char *blocks[3];

	start();
	s = new_stream(_i);
	other = new_stream(_i);
	begin(s, true);
	for (int i = 0; i < 3; i++)
		paint(blocks[i] = alloc(SIZE, s), SIZE, i + 1, s);
	release(blocks[0], s);
	first = end(s);
	FAILS(-EBUSY, "a live block", cumoor_pool_restore(pool, blocks[0], 2 * SIZE, s));
	OK(PLATFORM(graph_launch, first, s));
	OK(cumoor_use(dev, blocks[1], other));
	release(blocks[1], s);
	release(blocks[2], other);

	OK(cumoor_pool_restore(pool, blocks[1], SIZE + KIB, s));
	ck_assert_uint_eq(stats().used_bytes, SIZE + KIB);
	begin(s, true);
	for (int i = 0; i < 3; i++)
		paint(alloc(SIZE, s), SIZE, 9, s);
	second = end(s);
	OK(PLATFORM(graph_launch, second, s));
	inspect(blocks[1], SIZE, 2, s);
	release(blocks[1], s);
	assert_intact(s);
}

TEST(only_a_graphs_own_memory_can_be_restored)
{
	cumoor_stream s;
	char *block;

	start();
	s = new_stream(false);
	OK(cumoor_pool_create(dev, 0, &pool));
	OK(cumoor_pool_alloc(pool, SIZE, s, (void **)&block));
	release(block, s);
	FAILS(-EINVAL, "only a graph's", cumoor_pool_restore(pool, block, SIZE, s));
	begin(s, true);
	FAILS(-ENOTSUP, "captures", cumoor_pool_restore(pool, block, SIZE, s));
	end(s);
	FAILS(-EINVAL, "never a block", cumoor_pool_restore(pool, block + 1, KIB, s));
	FAILS(-EINVAL, "never a block", cumoor_pool_restore(pool, block, 0, s));
	FAILS(-EINVAL, "no such memory", cumoor_pool_restore(pool, block, GIB, s));
	FAILS(-EINVAL, "no such memory", cumoor_pool_restore(pool, alloc(KIB, s), KIB, s));
	OK(cumoor_pool_restore(pool, block, SIZE, s));
}

TEST(a_driver_failure_does_not_part_a_capture_from_its_announced_pool)
{
	struct cumoor_block found = { .struct_size = sizeof(found) };
	cumoor_stream s;
	void *block;

	spy_install();
	start();
	s = new_stream(true);
	begin(s, true);
	spy.stream_capture.fail_in = 2;
	FAILS(-EIO, "stream_capture", cumoor_alloc(dev, SIZE, s, &block));
	OK(cumoor_block_find(alloc(SIZE, s), &found));
	ck_assert_ptr_eq(found.pool, pool);
	end(s);
}

TEST_LOOP(a_ruined_capture_keeps_nothing, BOTH_KINDS)
{
	cumoor_stream s;

	start();
	s = new_stream(_i);
	for (int round = 0; round < 3; round++) {
		void *before = alloc(SIZE, s), *inside, *graph;
		struct cumoor_pool *asked;

		pool = NULL;
		begin(s, _i);
		OK(cumoor_capture_pool(dev, s, &pool));
		inside = alloc(SIZE, s);
		ck_assert_int_ne(PLATFORM(stream_query, s), 0);
		if (_i) {
			OK(cumoor_capture_pool(dev, s, &asked));
			ck_assert_ptr_eq(asked, pool);
		} else {
			FAILS(-ENOTSUP, "ruined", cumoor_capture_pool(dev, s, &asked));
			FAILS(-ENOTSUP, "ruined", cumoor_alloc(dev, SIZE, s, &graph));
		}
		release(before, s);
		release(inside, s);
		ck_assert_int_ne(PLATFORM(graph_end, s, &graph), 0);
		if (_i)
			OK(cumoor_capture_end(dev, s));
		OK(cumoor_pool_destroy(pool, s));
	}
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(stats().reserved_bytes, 0);
}

TEST(a_destroyed_pools_handle_names_nothing_even_after_its_record_is_reused)
{
	struct cumoor_pool *old, *next;
	cumoor_stream s;
	void *ptr;

	start_with_limit("64M");
	OK(cumoor_stream_create(dev, &s));
	OK(cumoor_pool_create(dev, 0, &old));
	OK(cumoor_pool_alloc(old, KIB, NULL, &ptr));
	release(ptr, NULL);
	OK(cumoor_pool_destroy(old, NULL));
	ck_assert_int_eq(cumoor_pool_alloc(old, KIB, NULL, &ptr), -EINVAL);
	OK(cumoor_trim(dev, 0));

	OK(cumoor_pool_create(dev, 0, &next));
	ck_assert_int_eq(cumoor_pool_alloc(old, KIB, NULL, &ptr), -EINVAL);
	ck_assert_int_eq(cumoor_pool_restore(old, ptr, KIB, NULL), -EINVAL);
	ck_assert_int_eq(cumoor_capture_begin(dev, s, old), -EINVAL);
	ck_assert_int_eq(cumoor_pool_destroy(old, NULL), -EINVAL);
	ck_assert_str_eq(cumoor_error(), "the sub-pool is destroyed already");
	OK(cumoor_pool_alloc(next, KIB, NULL, &ptr));
}

TEST(a_pool_with_one_modest_block_holds_no_large_page)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	void *ptr;

	start_with_limit("64G");
	for (int i = 0; i < 20; i++) {
		OK(cumoor_pool_create(dev, 0, &pool));
		OK(cumoor_pool_alloc(pool, MIB, NULL, &ptr));
	}
	OK(cumoor_stats_get(dev, &stats));
	ck_assert_uint_eq(stats.reserved_bytes, 20 * (2 * MIB));
}
