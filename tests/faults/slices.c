// SPDX-License-Identifier: MIT
/* Two ranks' strided slices, one of them in a buffer: saved and committed, and then loaded. */

#include "checkpoint/checkpoint.h"
#include "faults/sweep.h"
#include "rig/buffers.h"

#define ROWS 6
#define COLUMNS 200
#define SIZE ((size_t)ROWS * COLUMNS * 16)

static const uint64_t shape[] = { ROWS, COLUMNS }, strides[] = { COLUMNS, 1 };
static const uint64_t starts[][2] = { { 0, 0 }, { 0, COLUMNS / 2 } },
		      half[] = { ROWS, COLUMNS / 2 };
static struct cumoor_slice slices[2];
static unsigned char *bytes;

static void set_up(void)
{
	enter_scratch_in_memory();
	start();
	bytes = random_bytes(SIZE, 1);
}

static void slices_make(const void *contents)
{
	for (size_t i = 0; i < 2; i++)
		slices[i] = (struct cumoor_slice){ "z",	      "C128", shape,   2,
						   starts[i], half,   strides, .ptr = NULL };
	slices[0].ptr = alloc(SIZE, NULL);
	slices[1].buffer = new_buffer(SIZE);
	slices[1].offset = SIZE / ROWS / 2;
	OK(cumoor_copy(dev, slices[0].ptr, contents, SIZE, NULL));
	memcpy(acquire(NULL, slices[1].buffer, CUMOOR_OVERWRITE, NULL), contents, SIZE);
	let_go(NULL, slices[1].buffer, CUMOOR_OVERWRITE, NULL);
}

static void slices_free(void)
{
	release(slices[0].ptr, NULL);
	cumoor_buffer_unref(slices[1].buffer);
}

static void before_save(void)
{
	OK(cumoor_save(NULL, "f", NULL, 0, SHARDED, NULL));
	slices_make(bytes);
}

static int save(void)
{
	for (unsigned int rank = 0; rank < 2; rank++)
		TRY(cumoor_save_slices(dev, "f", &slices[rank], 1,
				       OPTIONS(.rank = rank, .ranks = 2, .stamp = "s"), NULL));
	return cumoor_save_commit("f", "s", 2);
}

static void check_save(int err)
{
	bool in_doubt = err && strstr(cumoor_error(), "may have taken effect");
	unsigned char found[SIZE];
	struct cumoor_model *model;

	OK(cumoor_model_open("f", &model));
	HOLDS(cumoor_model_count(model) == !err || in_doubt);
	if (cumoor_model_count(model)) {
		OK(cumoor_load_slices(NULL, model,
				      &(struct cumoor_slice){ "z", "C128", shape, 2, .ptr = found },
				      1, NULL, NULL, NULL));
		HOLDS(!cumoor_model_tensor(model, 0)->unchecked && !memcmp(found, bytes, SIZE));
	}
	cumoor_model_close(model);
	if (!err)
		slices_free();
}

/* It makes so many calls that each is only failed alone. */
TEST_LOOP(a_save_of_slices_is_whole_or_leaves_the_previous_checkpoint, 3)
{
	sweep(&(struct scene){ set_up, before_save, save, check_save }, _i);
}

/* The saved slices are rows, so each of those that are loaded has part of both. */
static void set_up_load(void)
{
	static const uint64_t rows[][2] = { { 0, 0 }, { ROWS / 2, 0 } },
			      count[] = { ROWS / 2, COLUMNS };

	set_up();
	for (size_t i = 0; i < 2; i++)
		slices[i] = (struct cumoor_slice){
			"z", "C128", shape, 2, rows[i], count, .ptr = bytes + i * SIZE / 2
		};
	OK(cumoor_save_slices(NULL, "f", slices, 2, SHARDED, NULL));
}

static void before_load(void)
{
	static const char zeros[SIZE];

	slices_make(zeros);
}

static int load(void)
{
	struct cumoor_model *model;
	int err;

	TRY(cumoor_model_open("f", &model));
	err = cumoor_model_tensor(model, 0)->unchecked
		      ? -EPROTO
		      : cumoor_load_slices(dev, model, slices, 2, NULL, NULL, NULL);
	cumoor_model_close(model);
	return err;
}

static void check_load(int err)
{
	unsigned char left[SIZE] = "", right[SIZE] = "";

	if (err)
		return;
	for (size_t i = 0; i < SIZE; i++)
		(i % (SIZE / ROWS) < SIZE / ROWS / 2 ? left : right)[i] = bytes[i];
	assert_holds(slices[0].ptr, left, SIZE, NULL);
	HOLDS(buffer_is(slices[1].buffer, right));
	slices_free();
}

SWEEP(a_load_of_slices_is_right_or_fails, set_up_load, before_load, load, check_load)
