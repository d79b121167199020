// SPDX-License-Identifier: MIT
/* Recording a tape and running it backwards. Each value is the sum of two before it. */

#include "faults/sweep.h"
#include "rig/buffers.h"

#define COUNT 1024
#define SIZE (COUNT * sizeof(float))
#define VALUES 5
#define F32(index) ((struct cumoor_value){ values[index], CUMOOR_F32 })

static struct cumoor_tape *tape;
static struct cumoor_buffer *values[VALUES], *gradient, *saved;
static int fd;
static bool recorded, begun;

static void set_up(void)
{
	start();
	fd = open_data(random_bytes(SIZE, 1), SIZE);
}

static int pass_on(const struct cumoor_gradients *g, cumoor_stream s, void *data)
{
	begun = true;
	TRY(cumoor_copy(dev, g->inputs[0], g->outputs[0], SIZE, s));
	return cumoor_copy(dev, g->inputs[1], g->outputs[0], SIZE, s);
}

static int hook(const struct cumoor_access *accesses, cumoor_stream s, void *data)
{
	return 0;
}

static int record(size_t index)
{
	struct cumoor_value inputs[] = { F32(index - 1), F32(index < 2 ? 0 : index - 2) };
	struct cumoor_operation sum = { sizeof(sum), "sum",	  dev, pass_on, NULL, inputs,
					2,	     &F32(index), 1,   &saved,	1 };

	return cumoor_tape_record(tape, &sum);
}

static int go_back(void)
{
	return cumoor_backward(tape, values[VALUES - 1], NULL, 0, dev, NULL);
}

static int attempt(void)
{
	recorded = begun = false;
	TRY(cumoor_tape_create(&tape));
	TRY(cumoor_buffer_create(SIZE, &gradient));
	TRY(cumoor_buffer_from_file(fd, 0, SIZE, &saved));
	for (size_t i = 0; i < VALUES; i++)
		TRY(cumoor_buffer_create(SIZE, &values[i]));
	TRY(cumoor_tape_add_leaf(tape, &(struct cumoor_leaf){ sizeof(struct cumoor_leaf), F32(0),
							      gradient, dev, hook, NULL }));
	for (size_t i = 1; i < VALUES; i++)
		TRY(record(i));
	recorded = true;
	return go_back();
}

static void drop(struct cumoor_buffer **buffer)
{
	cumoor_buffer_unref(*buffer);
	*buffer = NULL;
}

/* The values are 1, 2, 3, 5 and 8 times the first. */
static void check(int err)
{
	float expected[COUNT];

	for (size_t i = 0; i < COUNT; i++)
		expected[i] = 8;
	/* A failure before the first task leaves the tape whole. */
	if (err && recorded && !begun && !strstr(cumoor_error(), "task \"")) {
		err = go_back();
		HOLDS(!err);
	}
	HOLDS(err || buffer_is(gradient, expected));
	cumoor_tape_destroy(tape);
	tape = NULL;
	drop(&gradient);
	drop(&saved);
	for (size_t i = 0; i < VALUES; i++)
		drop(&values[i]);
}

SWEEP(a_backward_pass_is_right_or_leaves_nothing, set_up, NULL, attempt, check)
