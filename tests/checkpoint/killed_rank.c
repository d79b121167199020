// SPDX-License-Identifier: MIT
/* Three ranks, each a process, save their slices. One of them is killed. */

#include <sys/wait.h>

#include "checkpoint/checkpoint.h"
#include "rig/heap.h"

#define RANKS 3
#define ROWS 8
#define COLUMNS 30

static const uint64_t shape[] = { ROWS, COLUMNS }, strides[] = { COLUMNS, 1 };

static int save_rank(unsigned int rank, unsigned char version, bool background)
{
	static unsigned char cells[ROWS][COLUMNS];
	const uint64_t start[] = { 0, rank * COLUMNS / RANKS }, count[] = { ROWS, COLUMNS / RANKS };
	const struct cumoor_slice slice = { "u",   "U8",  shape,   2,
					    start, count, strides, .ptr = &cells[0][start[1]] };
	const struct cumoor_save_options *options =
		OPTIONS(.rank = rank, .ranks = RANKS, .stamp = "s");
	struct cumoor_request *request;

	memset(cells, version, sizeof(cells));
	if (!background)
		return cumoor_save_slices(NULL, "f", &slice, 1, options, NULL);
	return cumoor_save_slices_async(NULL, "f", &slice, 1, options, NULL, &request)
		       ?: cumoor_request_wait(request, NULL);
}

static unsigned char version_loaded(void)
{
	unsigned char cells[ROWS * COLUMNS];
	struct cumoor_slice all = { "u", "U8", shape, 2, .ptr = cells };
	struct cumoor_model *model;

	OK(cumoor_model_open("f", &model));
	OK(cumoor_load_slices(NULL, model, &all, 1, NULL, NULL, NULL));
	cumoor_model_close(model);
	ck_assert(!memcmp(cells, cells + 1, sizeof(cells) - 1));
	return *cells;
}

/* The last of the @victims is the commit. Returns whether all came through. */
static bool run_job(unsigned char version, unsigned int victim, unsigned int step, bool background)
{
	bool whole = true;

	for (unsigned int rank = 0; rank <= RANKS; rank++) {
		pid_t child = fork();
		int status;

		if (!child) {
			steps.fail_in = rank == victim ? step : 0;
			_exit((rank < RANKS ? save_rank(rank, version, background)
					    : cumoor_save_commit("f", "s", RANKS)) != 0);
		}
		ck_assert(waitpid(child, &status, 0) == child);
		ck_assert(!status ||
			  (rank == victim ? status == SIGKILL : rank == RANKS && !whole));
		whole &= !status;
	}
	return whole;
}

/* The job goes on to its commit, as one that did not notice would. */
TEST_LOOP(a_rank_that_is_killed_at_any_step_leaves_a_whole_checkpoint, RANKS + 1)
{
	unsigned int step = 0, seen[3] = { 0 };
	bool whole;

	if (_i && _i < RANKS && affordable(RANKS + 1) <= RANKS)
		skip("a sanitizer kills only rank 0 and the commit, unless CUMOOR_TEST_FULL is set");
	configure("CUMOOR_IO", "threads");
	enter_scratch_in_memory();
	do {
		ck_assert(run_job(1, RANKS + 1, 0, false) && version_loaded() == 1);
		ck_assert_uint_eq(count_files("f/{*,.cumoor*}"), RANKS + 1);
		whole = run_job(2, _i, ++step, _i == 1);
		seen[version_loaded()]++;
		/* Until a rank's part is complete, the previous checkpoint is the only one. */
		ck_assert(version_loaded() == 2 || (!whole && !seen[2]));
	} while (!whole);
	ck_assert(seen[1] > 5 && seen[2]);
}
