// SPDX-License-Identifier: MIT
/* Freezing and running a graph: two branches, of which one has a task that allocates. */

#include "faults/sweep.h"
#include "rig/graphs.h"

#define SIZE (64 * KIB)

static unsigned char *bytes, *expected;
static struct cumoor_buffer *input, *result;
static void *scratch; /* that a task could not free */

static void set_up(void)
{
	start();
	bytes = random_bytes(SIZE, 1);
	expected = random_bytes(SIZE, 1);
	memset(expected + SIZE / 4, 0, SIZE / 4);
}

static int copy_a_quarter(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	return cumoor_copy(dev, a[1].ptr, a[0].ptr, SIZE / 4, s);
}

static int copy_by_scratch(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	TRY(cumoor_alloc(dev, SIZE, s, &scratch));
	TRY(cumoor_copy(dev, scratch, a[0].ptr, SIZE, s));
	TRY(cumoor_copy(dev, a[1].ptr, scratch, SIZE, s));
	TRY(cumoor_free(dev, scratch, s));
	scratch = NULL;
	return 0;
}

static void add(cumoor_task_fn fn, size_t count, const struct cumoor_access *accesses)
{
	struct cumoor_task task = { sizeof(task), "task", dev, fn, NULL, accesses, count };

	OK(cumoor_graph_add(graph, &task, NULL));
}

static void build(void)
{
	struct cumoor_buffer *left, *right;

	OK(cumoor_graph_create(&graph));
	input = new_buffer(SIZE);
	result = new_buffer(SIZE);
	memcpy(acquire(NULL, input, CUMOOR_OVERWRITE, NULL), bytes, SIZE);
	let_go(NULL, input, CUMOOR_OVERWRITE, NULL);
	left = temporary(SIZE);
	right = temporary(SIZE);
	add(copy_a_quarter, 2, (struct cumoor_access[]){ R(input), { left, CUMOOR_WRITE, NULL } });
	add(copy_by_scratch, 2, (struct cumoor_access[]){ R(input), W(right) });
	add(take_halves, 3, (struct cumoor_access[]){ R(left), R(right), W(result) });
}

/* The first run is for a caller on the host. */
static int attempt(void)
{
	TRY(cumoor_graph_freeze(graph));
	TRY(cumoor_graph_run(graph, NULL, NULL));
	TRY(cumoor_graph_run(graph, dev, NULL));
	return cumoor_graph_thaw(graph);
}

static void check(int err)
{
	HOLDS(!cumoor_free(dev, scratch, NULL));
	scratch = NULL;
	HOLDS(buffer_is(input, bytes));
	if (err)
		return;
	HOLDS(buffer_is(result, expected));
	cumoor_graph_destroy(graph);
	cumoor_buffer_unref(input);
	cumoor_buffer_unref(result);
}

SWEEP_WITHOUT_FILES(a_freeze_is_right_or_can_be_repeated, set_up, build, attempt, check)
