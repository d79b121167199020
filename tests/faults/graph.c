// SPDX-License-Identifier: MIT
/* Building and running a graph: from a file, through two branches and the host, to a file. */

#include "faults/sweep.h"
#include "rig/graphs.h"

#define SIZE (600 * KIB)

static unsigned char *bytes, *expected;
static struct cumoor_buffer *result;
static int input, output;
static bool built;

static void set_up(void)
{
	leave_out_cgroups();
	start_with_limit("2M");
	bytes = random_bytes(SIZE, 1);
	expected = random_bytes(SIZE, 1);
	for (size_t i = SIZE / 2; i < SIZE; i++)
		expected[i] = ~expected[i];
	input = open_data(bytes, SIZE);
	output = open_data("", 0);
}

static int duplicate(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	return cumoor_copy(dev, a[1].ptr, a[0].ptr, SIZE, s);
}

static int invert(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	for (uint64_t *word = a->ptr; word < (uint64_t *)a->ptr + SIZE / 8; word++)
		*word = ~*word;
	return 0;
}

static int add(cumoor_task_fn fn, size_t count, const struct cumoor_access *accesses)
{
	struct cumoor_task task = { sizeof(task), "task", fn == invert ? NULL : dev, fn, NULL,
				    accesses,	  count };

	return cumoor_graph_add(graph, &task, NULL);
}

static int build(void)
{
	struct cumoor_buffer *t[3];

	TRY(cumoor_graph_create(&graph));
	TRY(cumoor_graph_set(graph, CUMOOR_GRAPH_TIMING, true));
	TRY(cumoor_buffer_create(SIZE, &result));
	for (size_t i = 0; i < ARRAY_SIZE(t); i++)
		TRY(cumoor_graph_add_temporary(graph, SIZE, &t[i]));
	TRY(cumoor_graph_add_read(graph, "read", dev, t[0], input, 0, NULL));
	TRY(add(duplicate, 2, (struct cumoor_access[]){ R(t[0]), W(t[1]) }));
	TRY(add(duplicate, 2, (struct cumoor_access[]){ R(t[0]), W(t[2]) }));
	TRY(add(invert, 1, (struct cumoor_access[]){ RW(t[2]) }));
	TRY(add(take_halves, 3, (struct cumoor_access[]){ R(t[1]), R(t[2]), W(result) }));
	return cumoor_graph_add_write(graph, "write", dev, result, output, 0, NULL);
}

static int attempt(void)
{
	if (!built)
		TRY(build());
	built = true;
	return cumoor_graph_run(graph, dev, NULL);
}

/* A graph that was built whole is the one that runs again. */
static void check(int err)
{
	if (err && built)
		return;
	if (!err) {
		HOLDS(buffer_is(result, expected));
		assert_file_is(output, expected, SIZE);
		OK(ftruncate(output, 0));
	}
	cumoor_graph_destroy(graph);
	cumoor_buffer_unref(result);
	graph = NULL;
	result = NULL;
	built = false;
}

SWEEP(a_run_is_right_or_can_be_repeated, set_up, NULL, attempt, check)
