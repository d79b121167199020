// SPDX-License-Identifier: MIT
/* A save that crashes or fails must leave the last good checkpoint. */

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "checkpoint/checkpoint.h"
#include "rig/heap.h"
#include "rig/spy.h"

/* Four of these are a transfer for the workers, and two are one for the caller. */
#define UNIT (66 * KIB)

enum form {
	ONE_FILE,
	SHARDS,
	RANKS,
	BACKGROUND,
	OTHER_NAME,
	FOREIGN_SHARDS
};

static const enum form changes[][2] = {
	{ SHARDS, BACKGROUND }, { ONE_FILE, ONE_FILE },	      { RANKS, RANKS },
	{ ONE_FILE, SHARDS },	{ SHARDS, ONE_FILE },	      { SHARDS, SHARDS },
	{ OTHER_NAME, SHARDS }, { FOREIGN_SHARDS, ONE_FILE }, { FOREIGN_SHARDS, SHARDS },
};

static const struct checkpoint *old, *new;

static int save(const struct checkpoint *checkpoint, enum form form)
{
	const struct cumoor_save_options *sharded =
		OPTIONS(.shard_bytes = 4 * checkpoint->sizes[0]);
	const struct cumoor_entry *entries = checkpoint->entries;
	struct cumoor_request *request;
	int err;

	switch (form) {
	case SHARDS:
		return cumoor_save(dev, "f", entries, TENSORS, sharded, NULL);
	case RANKS:
		err = save_as_rank("f", checkpoint, 0, "s");
		if (!err)
			err = save_as_rank("f", checkpoint, 1, "s");
		return err ? err : cumoor_save_commit("f", "s", 2);
	case BACKGROUND:
		err = cumoor_save_async(dev, "f", entries, TENSORS, sharded, NULL, &request);
		return err ? err : cumoor_request_wait(request, NULL);
	default:
		return cumoor_save(dev,
				   form == ONE_FILE ? "f/model.safetensors" : "f/w.safetensors",
				   entries, TENSORS, NULL, NULL);
	}
}

/* Without the ring, every write is a step. */
static void prepare(void)
{
	configure("CUMOOR_IO", "threads");
	capture_log();
	old = checkpoint_new(1, UNIT);
	new = checkpoint_new(2, UNIT);
	OK(mkdir("f", 0777));
}

static void prepare_for(int change)
{
	if (change >= affordable(ARRAY_SIZE(changes)))
		skip("a sanitizer takes the first few kinds of change, unless CUMOOR_TEST_FULL is set");
	enter_scratch_in_memory();
	prepare();
}

/* This also shows that a save works after whatever went before, and clears up after it. */
static void restore(enum form form)
{
	OK(save(old, form >= OTHER_NAME ? ONE_FILE : form));
	if (form == OTHER_NAME)
		OK(rename("f/model.safetensors", "f/w.safetensors"));
	ck_assert_uint_eq(count_files("f/{*,.cumoor*}"), form == SHARDS || form == RANKS ? 3 : 1);
	if (form == FOREIGN_SHARDS) {
		OK(unlink("f/model.safetensors"));
		write_foreign_shards("f", "part", "model.safetensors.index.json");
	}
	ck_assert_uint_eq(version_at("f"), 1);
}

TEST_LOOP(sigkill_at_any_step_leaves_one_checkpoint_whole, ARRAY_SIZE(changes))
{
	unsigned int step = 0, seen[3] = { 0 };
	int status;

	prepare_for(_i);
	do {
		pid_t child;

		restore(changes[_i][0]);
		step++;
		child = fork();
		if (!child) {
			steps.fail_in = step;
			_exit(save(new, changes[_i][1]) != 0);
		}
		ck_assert(waitpid(child, &status, 0) == child && (!status || status == SIGKILL));
		seen[version_at("f")]++;
	} while (status);
	ck_assert(seen[1] > 5 && seen[2] > 1 && version_at("f") == 2);
}

/* Of the file whose rename makes a save take effect; 0 if there is none. */
static ino_t deciding_inode(enum form form)
{
	struct stat st;

	return stat(form == ONE_FILE ? "f/model.safetensors" : "f/model.safetensors.index.json",
		    &st)
		       ? 0
		       : st.st_ino;
}

static bool is_in_doubt(int err)
{
	return err && strstr(cumoor_error(), "may have taken effect");
}

/* In turn: ENOSPC once, EIO once, and EIO for good. */
TEST_LOOP(an_error_leaves_the_previous_checkpoint_or_says_that_it_may_not_have,
	  3 * ARRAY_SIZE(changes))
{
	unsigned int step = 0, failures = 0;
	int descriptors;
	bool reached;

	prepare_for(_i / 3);
	restore(changes[_i / 3][0]); /* the first save opens the file of the statistics */
	descriptors = count_descriptors();
	steps.error = _i % 3 ? EIO : ENOSPC;
	steps.lasting = _i % 3 == 2;
	do {
		enum form form = changes[_i / 3][1];
		bool in_doubt;
		ino_t before;
		int err;

		restore(changes[_i / 3][0]);
		before = deciding_inode(form);
		steps.calls = 0;
		steps.fail_in = ++step;
		err = save(new, form);
		steps.fail_in = 0;
		reached = steps.calls >= step;
		in_doubt = is_in_doubt(err);
		FAILS(err ? -steps.error : 0, err ? strerror(steps.error) : "", err);
		ck_assert(version_at("f") == (err ? 1 : 2) || in_doubt);
		/* Only a sync or a rename, which need no room, can fail once it has taken effect.
		 */
		ck_assert(in_doubt == (err && deciding_inode(form) != before));
		ck_assert(!in_doubt || steps.lasting || strchr("fr", step_log[step - 1]));
		failures += err != 0;
	} while (reached);
	/* Most steps are tried again after a full disk, since a deletion may have made room. */
	ck_assert(failures > (_i % 3 ? 5 : 0) && count_descriptors() == descriptors);
}

/* The renames, and what is synced around them. */
TEST_LOOP(data_is_durable_before_its_name_and_that_before_anything_goes, 2)
{
	char order[sizeof(step_log)] = "";
	size_t length = 0;

	prepare();
	restore(_i ? SHARDS : ONE_FILE);
	steps.calls = 0;
	OK(save(new, _i ? SHARDS : ONE_FILE));
	for (unsigned int i = 0; i < steps.calls; i++)
		if (step_log[i] != 'o' && (step_log[i] != 'w' || order[length - !!length] != 'w'))
			order[length++] = step_log[i];
	ck_assert_msg(strstr(order, _i ? "wfwfwfrrfrf" : "wfrf"), "the steps were %s", order);
}

TEST(a_commit_that_failed_can_be_repeated)
{
	unsigned int step = 0, failures = 0;
	int err = 0;

	enter_scratch_in_memory();
	prepare();
	steps.error = EIO;
	while (++step < 20) {
		restore(RANKS);
		OK(save_as_rank("f", new, 0, "s"));
		OK(save_as_rank("f", new, 1, "s"));
		steps.fail_in = step;
		err = cumoor_save_commit("f", "s", 2);
		steps.fail_in = 0;
		if (err && !is_in_doubt(err))
			OK(cumoor_save_commit("f", "s", 2));
		ck_assert_uint_eq(version_at("f"), 2);
		failures += err != 0;
	}
	ck_assert(failures > 5 && !err);
}

TEST_LOOP(a_disk_that_is_really_full_leaves_the_previous_checkpoint, 4)
{
	mount_small("f", "size=1m");
	capture_log();
	start();
	OK(save(checkpoint_new(1, UNIT), _i));
	FAILS(-ENOSPC, "No space left", save(checkpoint_new(2, 2 * UNIT), _i));
	ck_assert_uint_eq(version_at("f"), 1);
	OK(save(checkpoint_new(3, UNIT), _i));
	ck_assert_uint_eq(version_at("f"), 3);
}

TEST(a_file_size_limit_is_an_error_and_no_signal)
{
	prepare();
	restore(ONE_FILE);
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ UNIT, UNIT }));
	FAILS(-EFBIG, "ulimit -f", save(new, ONE_FILE));
	ck_assert(version_at("f") == 1 && count_files("f/{*,.cumoor*}") == 1);
}

TEST_LOOP(a_copy_that_fails_leaves_the_previous_checkpoint_and_no_memory, 2)
{
	uint64_t pinned;

	spy_install();
	start();
	enter_scratch();
	OK(save(checkpoint_new(1, UNIT), SHARDS));
	new = checkpoint_new(2, UNIT);
	pinned = pinned_stats().used_bytes;
	spy.copy.fail_in = 3;
	FAILS(-EIO, "copy failed", save(new, _i ? BACKGROUND : SHARDS));
	ck_assert(version_at("f") == 1 && count_files("f/{*,.cumoor*}") == 3);
	ck_assert_uint_eq(pinned_stats().used_bytes, pinned);
}

/* Its lock might not reach this far. */
TEST(another_machines_draft_is_removed_only_after_an_hour)
{
	struct timespec long_ago[2] = { { .tv_sec = time(NULL) - 3700 } };
	char draft[128], lease[160];

	long_ago[1] = long_ago[0];
	prepare();
	snprintf(draft, sizeof(draft), "f/.cumoor-%u/0123456789abcdef.elsewhere", geteuid());
	snprintf(lease, sizeof(lease), "%s/lease", draft);
	write_text(lease, "");
	OK(save(old, ONE_FILE));
	OK(utimensat(AT_FDCWD, lease, long_ago, 0));
	OK(utimensat(AT_FDCWD, draft, long_ago, 0));
	restore(ONE_FILE);
}
