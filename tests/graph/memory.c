// SPDX-License-Identifier: MIT
/* What a run frees, keeps and evicts. */

#include "rig/graphs.h"
#include "rig/heap.h"

#define SIZE (2 * MIB)

static int queue_nothing(const struct cumoor_access *accesses, cumoor_stream s, void *count)
{
	++*(size_t *)count;
	return 0;
}

TEST(a_chain_holds_only_its_live_buffers)
{
	struct cumoor_buffer *x, *y;

	start_with_limit("1G");
	graph_start();
	ADD(dev, 0, 0, W(x = temporary(SIZE)))->delay_us = 20000;
	for (int i = 1; i < 100; i++, x = y)
		ADD(dev, i - 1, i, R(x), R(x), W(y = temporary(SIZE)));
	for (int i = 0; i < 5; i++)
		OK(cumoor_graph_run(graph, dev, NULL));
	assert_intact(NULL);
	ck_assert(stats().peak_used_bytes == 2 * SIZE && !stats().used_bytes);
	ck_assert_uint_le(stats().peak_reserved_bytes, 3 * SIZE);
}

TEST(a_temporary_lasts_until_its_slowest_reader_is_done)
{
	struct cumoor_buffer *shared;
	struct painter *slow, *last;

	start_with_limit("2M");
	graph_start();
	ADD(dev, 0, 1, W(shared = temporary(SIZE)));
	slow = ADD(dev, 1, 0, R(shared));
	last = ADD(dev, 1, 0, R(shared));
	OK(cumoor_graph_add_edge(graph, last->id, ADD(dev, 0, 2, W(temporary(SIZE)))->id));
	slow->delay_us = 30000;
	run_graph();
	ck_assert(!pinned_stats().peak_used_bytes);
}

TEST(kept_buffers_are_left_alone_and_outlive_the_graph)
{
	struct cumoor_buffer *input, *output, *between;

	graph_start();
	input = new_buffer(SIZE);
	output = new_buffer(SIZE);
	write_buffer(NULL, input, 1, NULL);
	ADD(dev, 1, 2, R(input), W(between = temporary(SIZE)))->delay_us = 10000;
	ADD(dev, 2, 3, R(between), W(output));
	OK(cumoor_graph_run(graph, dev, NULL));
	ck_assert(stats().used_bytes == 2 * SIZE && !info_of(between).devices);
	cumoor_buffer_unref(input);
	cumoor_graph_destroy(graph);
	ck_assert_uint_eq(stats().used_bytes, SIZE);
	assert_buffer(output, 3);
}

static int fill_sparse(const struct cumoor_access *both, cumoor_stream s, void *rows)
{
	ck_assert(both[1].buffer == rows && both[1].mode == CUMOOR_WRITE);
	inspect(both[1].ptr, KIB, 6, s);
	paint(both[0].ptr, SIZE, 7, s);
	paint(both[1].ptr, KIB, 8, s);
	return 0;
}

static int read_sparse(const struct cumoor_access *all, cumoor_stream s, void *rows)
{
	inspect(all[0].ptr, SIZE, 7, s);
	inspect(all[1].ptr, KIB, 8, s);
	paint(all[2].ptr, KIB, 9, s);
	return 0;
}

TEST(a_sparse_values_last_use_frees_its_values_and_not_its_rows)
{
	struct cumoor_buffer *rows, *values, *result;
	struct cumoor_task task = { .struct_size = sizeof(task), "sparse" };

	graph_start();
	task.dev = dev;
	task.data = rows = new_buffer(KIB);
	write_buffer(NULL, rows, 6, NULL);
	result = new_buffer(KIB);
	OK(cumoor_graph_add_sparse(graph, rows, SIZE, &values));
	task.fn = fill_sparse;
	task.accesses = (struct cumoor_access[]){ W(values) };
	task.count = 1;
	OK(cumoor_graph_add(graph, &task, NULL));
	task.fn = read_sparse;
	task.accesses = (struct cumoor_access[]){ R(values), W(result) };
	task.count = 2;
	OK(cumoor_graph_add(graph, &task, NULL));
	run_graph();
	ck_assert_uint_eq(stats().used_bytes, 2 * KIB);
	assert_buffer(rows, 8);
	assert_buffer(result, 9);
}

/* Added breadth first, with nowhere to evict to. With @forks a branch is not a single chain. */
TEST_LOOP(parallel_branches_are_held_back_rather_than_fail, 2)
{
	struct cumoor_buffer *large[16], *small[16];

	configure("CUMOOR_PINNED_LIMIT", "0");
	start_with_limit("8M");
	graph_start();
	for (int i = 0; i < 16; i++)
		ADD(dev, 0, i, W(large[i] = temporary(2 * SIZE)))->delay_us = 500;
	for (int i = 0; i < 16; i++)
		ADD(dev, i, i, R(large[i]), W(small[i] = temporary(KIB)));
	for (int i = 0; _i && i < 16; i++)
		ADD(dev, i, 0, R(large[i]))->delay_us = 500;
	for (int i = 0; i < 16; i++)
		ADD(dev, i, 0, R(small[i]));
	run_graph();
	run_graph();
	ck_assert(!stats().failures && !pinned_stats().failures);
}

TEST(branches_overlap_again_once_there_is_room)
{
	struct painter *first[4], *last[4];
	struct cumoor_buffer *buffer;

	start_with_limit("3M");
	graph_start();
	for (int i = 0; i < 4; i++) {
		first[i] = ADD(dev, 0, i, W(buffer = temporary(SIZE)));
		last[i] = ADD(dev, i, 0, R(buffer));
	}
	run_graph();
	ck_assert_uint_lt(last[0]->turn, first[1]->turn);
	OK(cumoor_limit_set(dev, 16 * MIB));
	run_graph();
	ck_assert_uint_gt(last[0]->turn, first[3]->turn);
}

/* Five passes over 24 buffers, of which 16 fit. */
static uint64_t bytes_for_passes(bool lru)
{
	uint64_t before = moved(dev, CUMOOR_HOST_TO_DEVICE);
	struct cumoor_buffer *buffers[24], *order = NULL;

	graph_start();
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_LRU, lru));
	for (int i = 0; i < 24; i++)
		write_buffer(NULL, buffers[i] = new_buffer(SIZE), 1, NULL);
	ADD(dev, 0, 1, W(order = temporary(KIB)));
	for (int i = 0; i < 5 * 24; i++)
		ADD(dev, 1, 1, R(buffers[i % 24]), RW(order));
	run_graph();
	for (int i = 0; i < 24; i++)
		cumoor_buffer_unref(buffers[i]);
	return moved(dev, CUMOOR_HOST_TO_DEVICE) - before;
}

/* Under a limit, and on a card of which somebody else has the rest. */
TEST_LOOP(what_is_needed_latest_is_evicted_first, 2)
{
	void *foreign;

	if (_i) {
		use_host();
		configure("CUMOOR_HOST_MEMORY", "1G");
		start();
		OK(PLATFORM(region_alloc, GIB - 34 * MIB, &foreign));
	} else {
		start_with_limit("34M");
	}
	/* The least is 56 moves of 120, and the four that are fetched ahead leave less to keep. */
	ck_assert_uint_le(bytes_for_passes(false), 76 * SIZE);
	ck_assert_uint_le(bytes_for_passes(true), 80 * SIZE);
	ck_assert_uint_eq(moved(dev, CUMOOR_DEVICE_TO_HOST), 0);
}

static int look_ahead(const struct cumoor_access *accesses, cumoor_stream s, void *next)
{
	return info_of(next).devices ? 0 : -EAGAIN;
}

TEST_LOOP(data_is_fetched_ahead_of_need, 2)
{
	struct cumoor_task task = {
		.struct_size = sizeof(task), "look", .fn = look_ahead, .count = 1
	};
	struct cumoor_buffer *buffers[20];

	start_with_limit(_i ? "12M" : "1G");
	graph_start();
	task.dev = dev;
	for (int i = 0; i < 20; i++)
		write_buffer(NULL, buffers[i] = new_buffer(SIZE), 1, NULL);
	for (size_t i = 0; i < 40; i++) {
		task.accesses = (struct cumoor_access[]){ R(buffers[i % 20]) };
		task.data = buffers[(i < 39 ? i + 1 : i) % 20];
		OK(cumoor_graph_add(graph, &task, NULL));
		if (i)
			OK(cumoor_graph_add_edge(graph, i - 1, i));
	}
	run_graph();
}

TEST(temporaries_that_cannot_all_fit_go_to_the_host_and_come_back)
{
	struct cumoor_buffer *layers[20], *sum;

	start_with_limit("8M");
	graph_start();
	ADD(dev, 0, 1, W(layers[0] = temporary(SIZE)));
	for (int i = 1; i < 20; i++)
		ADD(dev, 1, 1, R(layers[i - 1]), W(layers[i] = temporary(SIZE)));
	ADD(dev, 1, 1, R(layers[19]), W(sum = temporary(SIZE)));
	for (int i = 19; i--;)
		ADD(dev, 1, 1, R(layers[i]), RW(sum));
	run_graph();
	ck_assert(moved(dev, CUMOOR_DEVICE_TO_HOST) && !stats().used_bytes &&
		  !pinned_stats().used_bytes);
}

static void *run_many(void *shape)
{
	size_t tasks = affordable(200000), calls = 0;
	struct cumoor_access both[] = { W(NULL), R(NULL) };
	struct cumoor_task task = {
		.struct_size = sizeof(task), "many", dev, queue_nothing, &calls, both, 1
	};

	for (size_t i = 0; i < tasks; i++, task.count = 2) {
		/* One long chain, or one task with all the others as its children. */
		if (!shape || i == 1)
			both[1].buffer = both[0].buffer;
		both[0].buffer = temporary(256);
		OK(cumoor_graph_add(graph, &task, NULL));
	}
	run_graph();
	ck_assert(calls == tasks && !stats().used_bytes);
	return NULL;
}

TEST_LOOP(a_huge_graph_runs_on_a_small_stack, 2)
{
	pthread_attr_t attributes;
	pthread_t thread;

	graph_start();
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, MIB);
	OK(pthread_create(&thread, &attributes, run_many, _i ? graph : NULL));
	OK(pthread_join(thread, NULL));
}

/* Its last reader is not its only one on that stream, and its memory then goes to another. */
TEST(a_temporary_is_freed_after_the_last_of_its_readers)
{
	struct cumoor_buffer *shared, *token;
	cumoor_stream s, other;
	struct painter *last;
	void *block;

	start_with_limit("4M");
	graph_start();
	s = new_stream(true);
	other = new_stream(true);
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_STREAMS, 1));
	shared = temporary(2 * MIB);
	token = temporary(KIB);
	ADD(dev, 0, 1, W(shared))->delay_us = 20000;
	ADD(dev, 1, 1, R(shared), W(token));
	ADD(dev, 1, 1, R(token));
	last = ADD(dev, 1, 1, R(shared));
	last->delay_us = 50000;
	OK(cumoor_graph_run(graph, dev, s));
	block = alloc(2 * MIB, other);
	paint(block, 2 * MIB, 2, other);
	assert_intact(other);
	assert_intact(s);
}
