// SPDX-License-Identifier: MIT
/* Frozen graphs: what is recorded, what others may do between runs, and what is refused. */

#include "rig/files.h"
#include "rig/graphs.h"
#include "rig/spy.h"

#define SIZE MIB

static struct cumoor_buffer *input, *result;
static unsigned int calls;

static int duplicate(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	calls++;
	return cumoor_copy(dev, a[1].ptr, a[0].ptr, SIZE, s);
}

static void add(const char *name, cumoor_task_fn fn, struct cumoor_buffer *from,
		struct cumoor_buffer *to)
{
	struct cumoor_access accesses[] = { R(from), W(to) };
	struct cumoor_task task = { sizeof(task), name, dev, fn, NULL, accesses, 2 };

	OK(cumoor_graph_add(graph, &task, NULL));
}

/* It copies the input to the result. @second does the second half of that. */
static void build(cumoor_task_fn second)
{
	struct cumoor_buffer *middle;

	graph_start();
	input = input ? input : new_buffer(SIZE);
	result = new_buffer(SIZE);
	middle = temporary(SIZE);
	add("first", duplicate, input, middle);
	add("second", second, middle, result);
}

static void assert_passes_on(struct cumoor_device *where, uint32_t value)
{
	write_buffer(where, input, value, NULL);
	run_graph();
	assert_buffer(result, value);
}

TEST(a_run_is_one_launch_and_calls_no_task)
{
	spy_install();
	build(duplicate);
	OK(cumoor_graph_freeze(graph));
	ck_assert_uint_eq(calls, 2);
	FAILS(-ENODATA, "task \"first\"", cumoor_graph_run(graph, dev, NULL));
	ck_assert(!info_of(result).devices);
	for (uint32_t value = 1; value <= 3; value++)
		assert_passes_on(dev, value);
	ck_assert_uint_eq(calls, 2);
	ck_assert_uint_eq(spy.graph_launch.calls, 3);
	OK(cumoor_graph_freeze(graph));
	assert_passes_on(dev, 4);
	ck_assert_uint_eq(calls, 4);
}

TEST(it_must_be_thawed_to_be_changed)
{
	struct cumoor_task task = { sizeof(task), "late", NULL, duplicate, NULL, NULL, 0 };
	struct cumoor_buffer *late;

	build(duplicate);
	OK(cumoor_graph_thaw(graph));
	OK(cumoor_graph_freeze(graph));
	FAILS(-EBUSY, "cumoor_graph_thaw", cumoor_graph_add(graph, &task, NULL));
	FAILS(-EBUSY, "frozen", cumoor_graph_add_temporary(graph, SIZE, &late));
	FAILS(-EBUSY, "frozen", cumoor_graph_add_edge(graph, 0, 1));
	FAILS(-EBUSY, "frozen", cumoor_graph_set(graph, CUMOOR_GRAPH_STREAMS, 1));
	OK(cumoor_graph_thaw(graph));
	ck_assert_uint_eq(stats().used_bytes, 0);
	ADD(dev, 1, 1, RW(result));
	assert_passes_on(dev, 1);
	FAILS(-EINVAL, "NULL", cumoor_graph_freeze(NULL));
	FAILS(-EINVAL, "NULL", cumoor_graph_thaw(NULL));
}

TEST_LOOP(kept_buffers_may_be_written_anywhere_between_runs, 2)
{
	struct cumoor_device *other;

	configure("CUMOOR_PEER", _i ? "share" : "copy");
	other = start_two_devices();
	build(duplicate);
	write_buffer(other, input, 1, NULL);
	OK(cumoor_graph_freeze(graph));
	run_graph();
	assert_buffer(result, 1);
	assert_passes_on(NULL, 2);
	write_buffer(other, result, 9, NULL);
	assert_passes_on(other, 3);
	OK(cumoor_buffer_discard(input));
	OK(cumoor_buffer_discard(result));
	FAILS(-ENODATA, "task \"first\"", cumoor_graph_run(graph, dev, NULL));
	assert_passes_on(other, 4);
	OK(cumoor_buffer_set_constant(result, true));
	FAILS(-EROFS, "constant", cumoor_graph_run(graph, dev, NULL));
}

TEST(its_buffers_stay_while_others_are_evicted_and_pages_move)
{
	struct cumoor_buffer *others[6];
	void *all;

	start_with_limit("8M");
	build(duplicate);
	write_buffer(dev, input, 1, NULL);
	OK(cumoor_graph_freeze(graph));
	FAILS(-EBUSY, "frozen", cumoor_evict(dev, input));
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		others[i] = new_buffer((1 + i % 3) * MIB);
		write_buffer(dev, others[i], 10 + i, NULL);
		run_graph();
	}
	release(alloc(4 * MIB, NULL), NULL);
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, 8 * MIB, NULL, &all));
	assert_passes_on(NULL, 2);
	OK(cumoor_graph_thaw(graph));
	release(alloc(8 * MIB, NULL), NULL);
	assert_buffer(result, 2);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		assert_buffer(others[i], 10 + i);
		cumoor_buffer_unref(others[i]);
	}
}

TEST(two_frozen_graphs_may_share_a_wrapped_buffer)
{
	struct cumoor_graph *first;
	struct cumoor_buffer *first_result;

	start();
	OK(cumoor_buffer_wrap(dev, alloc(SIZE, NULL), SIZE, NULL, &input));
	build(duplicate);
	OK(cumoor_graph_freeze(graph));
	first = graph;
	first_result = result;
	graph = NULL;
	build(duplicate);
	OK(cumoor_graph_freeze(graph));
	assert_passes_on(NULL, 1);
	OK(cumoor_graph_run(first, dev, NULL));
	cumoor_graph_destroy(first);
	assert_buffer(first_result, 1);
	cumoor_buffer_unref(first_result);
	FAILS(-EBUSY, "frozen", cumoor_buffer_unwrap(dev, input, NULL));
	assert_passes_on(NULL, 2);
	OK(cumoor_graph_thaw(graph));
	OK(cumoor_buffer_unwrap(dev, input, NULL));
}

static int expect_zeros_then_paint(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	for (int i = 0; i < 2; i++) {
		inspect(a[i].ptr, SIZE, 0, s);
		paint(a[i].ptr, SIZE, 5, s);
	}
	return 0;
}

TEST(a_sparse_value_starts_from_zeros_in_each_run)
{
	struct cumoor_access values = { .mode = CUMOOR_WRITE };
	struct cumoor_task task = { sizeof(task), "sparse", NULL, expect_zeros_then_paint,
				    NULL,	  &values,  1 };

	graph_start();
	task.dev = dev;
	result = new_buffer(SIZE);
	OK(cumoor_graph_add_sparse(graph, result, SIZE, &values.buffer));
	OK(cumoor_graph_add(graph, &task, NULL));
	OK(cumoor_graph_freeze(graph));
	for (int i = 0; i < 2; i++) {
		run_graph();
		assert_buffer(result, 5);
		OK(cumoor_buffer_discard(result));
	}
}

static int by_scratch(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	void *scratch = alloc(SIZE, s);

	OK(cumoor_copy(dev, scratch, a[0].ptr, SIZE, s));
	OK(cumoor_copy(dev, a[1].ptr, scratch, SIZE, s));
	release(scratch, s);
	return 0;
}

/* Whatever could get the graph's memory too early is painted while its run is held up. */
TEST(destroying_it_spares_a_queued_run_and_what_its_tasks_allocated)
{
	cumoor_stream s, other;
	struct gate *gate;
	void *blocks[4];

	build(by_scratch);
	s = new_stream(true);
	other = new_stream(true);
	write_buffer(dev, input, 1, NULL);
	OK(cumoor_graph_freeze(graph));
	run_graph();
	write_buffer(dev, input, 2, s);
	gate = gate_close(s);
	OK(cumoor_graph_run(graph, dev, s));
	cumoor_graph_destroy(graph);
	cumoor_buffer_unref(input);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		paint(blocks[i] = alloc(SIZE, other), SIZE, 7, other);
	OK(cumoor_sync(dev, other));
	gate_open(gate);
	assert_buffer(result, 2);
	cumoor_buffer_unref(result);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		inspect(blocks[i], SIZE, 7, other);
		release(blocks[i], other);
	}
	assert_intact(other);
	OK(cumoor_sync(dev, CUMOOR_STREAM_ALL));
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(stats().reserved_bytes, 0);
}

TEST(a_run_comes_after_the_last_on_any_stream)
{
	cumoor_stream first, second;
	struct gate *gate;

	graph_start();
	first = new_stream(true);
	second = new_stream(false);
	add_painter(dev, 0, 0, NULL, 0)->delay_us = 1;
	OK(cumoor_graph_freeze(graph));
	run_graph();
	gate = gate_close(first);
	OK(cumoor_graph_run(graph, dev, first));
	OK(cumoor_graph_run(graph, dev, second));
	ck_assert(!drains(dev, second));
	gate_open(gate);
	assert_intact(second);
}

static enum {
	BEHAVES,
	FAILS_ITSELF,
	WAITS,
	ACQUIRES
} manner;

static int misbehave(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	if (manner == FAILS_ITSELF)
		return -EILSEQ;
	if (manner == WAITS)
		ck_assert_int_ne(PLATFORM(stream_sync, s), 0);
	if (manner == ACQUIRES)
		return cumoor_acquire(dev, &(struct cumoor_access)R(input), 1, s);
	return manner == WAITS ? 0 : duplicate(a, s, data);
}

/* Another stream is in the capture by then, and an event is waiting to be used. */
TEST_LOOP(a_task_that_spoils_the_freeze_is_named_and_the_graph_still_runs, 3)
{
	struct cumoor_buffer *side;

	build(misbehave);
	side = temporary(SIZE);
	ADD(dev, 0, 1, W(side));
	ADD(dev, 1, 1, R(side), R(result));
	manner = FAILS_ITSELF + _i;
	FAILS(_i ? -ENOTSUP : -EILSEQ, "task \"second\"", cumoor_graph_freeze(graph));
	ck_assert_uint_eq(stats().used_bytes, 0);
	OK(cumoor_sync(dev, CUMOOR_STREAM_ALL));
	manner = BEHAVES;
	assert_passes_on(dev, 1);
	OK(cumoor_graph_freeze(graph));
	assert_passes_on(dev, 1);
}

TEST(only_tasks_of_one_device_can_be_frozen)
{
	struct cumoor_device *other = start_two_devices();
	struct cumoor_buffer *buffer;

	graph_start();
	FAILS(-EINVAL, "no task", cumoor_graph_freeze(graph));
	buffer = temporary(SIZE);
	ADD(dev, 0, 1, W(buffer));
	ADD(other, 1, 1, R(buffer));
	FAILS(-ENOTSUP, "task \"painter 1\" is on device 1", cumoor_graph_freeze(graph));
	run_graph();
	graph_start();
	ADD(NULL, 0, 1, W(temporary(SIZE)));
	FAILS(-ENOTSUP, "task \"painter 0\" is a host task", cumoor_graph_freeze(graph));
	graph_start();
	OK(cumoor_graph_add_read(graph, "load", dev, temporary(SIZE), open_data("", 0), 0, NULL));
	FAILS(-ENOTSUP, "task \"load\" is a file task", cumoor_graph_freeze(graph));
	graph_start();
	ADD(dev, 1, 1, R(temporary(SIZE)));
	FAILS(-ENODATA, "task \"painter 0\"", cumoor_graph_freeze(graph));
}

static void *work_beside(void *data)
{
	cumoor_stream s = new_stream(true);
	struct cumoor_buffer *own = new_buffer(SIZE);

	write_buffer(dev, own, 3, s);
	assert_buffer(own, 3);
	cumoor_buffer_unref(own);
	OK(cumoor_free(dev, alloc(SIZE, s), CUMOOR_STREAM_ALL));
	FAILS(-ENOTSUP, "capture", cumoor_sync(dev, CUMOOR_STREAM_ALL));
	FAILS(-EBUSY, "captured", cumoor_suspend(dev, NULL, 0));
	OK(cumoor_graph_run(data, dev, s));
	OK(cumoor_sync(dev, s));
	return NULL;
}

static struct cumoor_graph *neighbour;

static int let_another_thread_work(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	run_in_thread(work_beside, neighbour);
	return duplicate(a, s, data);
}

TEST(other_threads_work_during_a_freeze_and_do_not_ruin_it)
{
	graph_start();
	ADD(dev, 0, 1, W(temporary(SIZE)));
	neighbour = graph;
	graph = NULL;
	build(let_another_thread_work);
	OK(cumoor_graph_freeze(graph));
	assert_passes_on(dev, 1);
}

static cumoor_stream writer;

static void *write_input(void *unused)
{
	write_buffer(dev, input, 2, writer);
	return NULL;
}

static void write_on_another_thread(void)
{
	run_in_thread(write_input, NULL);
}

/* A freeze begins as this capture does. The newest stream is asked first, and then the older. */
TEST(what_is_written_as_a_capture_begins_can_be_read_during_it)
{
	struct cumoor_pool *pool;
	cumoor_stream older, origin;

	spy_install();
	graph_start();
	origin = new_stream(false);
	older = new_stream(true);
	writer = new_stream(true);
	input = new_buffer(SIZE);
	result = new_buffer(SIZE);
	OK(cumoor_pool_create(dev, 0, &pool));
	write_buffer(dev, input, 1, writer);
	write_buffer(dev, result, 1, older);
	read_buffer(dev, input, 1, origin); /* this leaves the writer with nothing to be asked */
	spy.before_query = write_on_another_thread;
	OK(cumoor_capture_begin(dev, origin, pool));
	ck_assert(!spy.before_query);
	read_buffer(dev, input, 2, older);
	OK(cumoor_capture_end(dev, origin));
	assert_intact(older);
}

TEST(so_can_what_was_wrapped_behind_every_stream)
{
	struct cumoor_pool *pool;
	cumoor_stream origin, reader;
	void *block;

	graph_start();
	origin = new_stream(false);
	reader = new_stream(false);
	paint(block = alloc(SIZE, origin), SIZE, 1, origin);
	OK(cumoor_buffer_wrap(dev, block, SIZE, CUMOOR_STREAM_ALL, &input));
	OK(cumoor_pool_create(dev, 0, &pool));
	OK(cumoor_capture_begin(dev, origin, pool));
	read_buffer(dev, input, 1, reader);
	OK(cumoor_capture_end(dev, origin));
	assert_intact(reader);
}

TEST(it_is_refused_while_suspended_and_right_afterwards)
{
	build(by_scratch);
	OK(cumoor_graph_freeze(graph));
	assert_passes_on(dev, 1);
	write_buffer(dev, input, 2, NULL);
	OK(cumoor_suspend(dev, NULL, 0));
	FAILS(-EBUSY, "suspended", cumoor_graph_run(graph, dev, NULL));
	OK(cumoor_resume(dev, NULL, 0));
	run_graph();
	assert_buffer(result, 2);
}

TEST(each_task_is_timed_if_that_was_on_at_the_freeze)
{
	struct cumoor_timing timing = { .struct_size = sizeof(timing) };
	struct painter *slow;

	build(by_scratch);
	slow = ADD(dev, 1, 1, R(result));
	slow->delay_us = 2000;
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_TIMING, true));
	OK(cumoor_graph_freeze(graph));
	assert_passes_on(dev, 1);
	OK(cumoor_graph_timing(graph, slow->id, &timing));
	ck_assert_uint_ge(timing.run_ns, 1900000);
	ck_assert_uint_eq(slow->calls, 1);
}

TEST(a_fault_names_its_task_if_debugging_was_on_at_the_freeze)
{
	spy_install();
	build(duplicate);
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_DEBUG, true));
	OK(cumoor_graph_freeze(graph));
	write_buffer(dev, input, 1, NULL);
	spy.stream_sync.fail_in = 2;
	FAILS(-EIO, "task \"second\"", cumoor_graph_run(graph, dev, NULL));
	assert_passes_on(dev, 2);
}

static int touch_unnamed(const struct cumoor_access *a, cumoor_stream s, void *block)
{
	if (calls++ % 2) {
		inspect(block, SIZE, 1, s);
		paint(block, SIZE, 0, s);
	} else {
		paint(block, SIZE, 1, s);
	}
	return 0;
}

/* The other tests rely on this. */
TEST_LOOP(on_the_host_platform_a_missing_edge_shows_as_wrong_bytes, 2)
{
	struct cumoor_task task = { sizeof(task), "unnamed", NULL, touch_unnamed, NULL, NULL, 0 };

	use_host();
	graph_start();
	task.dev = dev;
	task.data = alloc(SIZE, NULL);
	for (int i = 0; i < 2; i++)
		OK(cumoor_graph_add(graph, &task, NULL));
	if (_i)
		OK(cumoor_graph_add_edge(graph, 0, 1));
	OK(cumoor_graph_freeze(graph));
	for (int i = 0; i < 16; i++)
		OK(cumoor_graph_run(graph, NULL, NULL));
	ck_assert(damage_seen() == !_i);
}
