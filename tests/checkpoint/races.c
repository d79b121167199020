// SPDX-License-Identifier: MIT
/* Saves that meet at the worst moment. A hook runs the second in the middle of the first. */

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "checkpoint/checkpoint.h"
#include "rig/heap.h"

#define SINGLE "/model.safetensors"
#define INDEX "/model.safetensors.index.json"

/* It runs before each lock is taken, and gives an errno to refuse that, or -1 to feign it. */
static int (*before_lock)(int fd);

int fcntl64(int fd, int cmd, ...)
{
	va_list args;
	void *arg;
	int error;

	va_start(args, cmd);
	arg = va_arg(args, void *);
	va_end(args);
	error = (cmd == F_OFD_SETLK || cmd == F_OFD_SETLKW) && before_lock ? before_lock(fd) : 0;
	if (!error)
		return (int)syscall(SYS_fcntl, fd, cmd, arg);
	errno = error;
	return error < 0 ? 0 : -1;
}

/* It runs after the next rename whose source ends in @renamed, and gives an errno to report. */
static int (*after_rename)(void);
static const char *renamed;

/* It runs before the next rename. */
static void (*before_rename)(void);

/* Every suite's renames come here, some on several threads, so with no hook it only reads. */
static void run_before_rename(void)
{
	void (*hook)(void) = before_rename;

	if (!hook)
		return;
	before_rename = NULL;
	hook();
}

/* In a child, so that its parent decides when it goes on. */
static bool stepwise;

static void await_turn(void)
{
	if (stepwise)
		raise(SIGSTOP);
}

/* The rig's mkdir() ends here, and its rename() below. */
int mkdirat(int fd, const char *path, mode_t mode)
{
	int result = (int)syscall(SYS_mkdirat, fd, path, mode);

	if (!result)
		await_turn();
	return result;
}

int renameat(int oldfd, const char *old, int newfd, const char *new)
{
	int (*hook)(void) = after_rename;

	if (!steps.fail_in)
		run_before_rename();
	await_turn();
	if (syscall(SYS_renameat2, oldfd, old, newfd, new, 0))
		return -1;
	await_turn();
	if (!hook || strcmp(strrchr(old, '/'), renamed) != 0)
		return 0;
	after_rename = NULL;
	errno = hook();
	return errno ? -1 : 0;
}

static void hook_rename(const char *name, int (*hook)(void))
{
	renamed = name;
	after_rename = hook;
}

static const char *path_of(int fd)
{
	static char path[512];
	char link[32];

	memset(path, 0, sizeof(path));
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	ck_assert_int_gt(readlink(link, path, sizeof(path) - 1), 0);
	return path;
}

/* One sweep removes the lease, and the next one makes it again. */
static int replace_lease(int fd)
{
	const char *path = path_of(fd);

	before_lock = NULL;
	OK(unlink(path));
	OK(close(creat(path, 0600)));
	return 0;
}

static bool save_beside(uint64_t done, uint64_t total, void *data)
{
	return !save_version("other", 2, NULL);
}

TEST(a_draft_that_was_taken_for_dead_is_begun_again)
{
	before_lock = replace_lease;
	OK(save_version("m", 1, OPTIONS(.progress = save_beside)));
	ck_assert(!before_lock && version_at("m") == 1 && !count_files(".cumoor*"));
}

/* They may be unable to open each other's lock. In turn 1 the other's home is closed to us. */
TEST_LOOP(shards_that_another_user_is_committing_stay, 2)
{
	const char *shard = "f/model-00001-of-00001.cumoor-0123456789abcdef.safetensors";
	const char *home = "f/.cumoor-60001", *draft = "f/.cumoor-60001/0123456789abcdef.here";

	write_text(shard, "");
	OK(mkdir(home, 0755));
	OK(mkdir(draft, 0700));
	OK(chmod(home, _i ? 0300 : 0755));
	drop_capabilities();
	capture_log();
	OK(save_version("f", 1, SHARDED));
	OK(access(shard, F_OK));
	OK(rmdir(draft));
	OK(rmdir(home));
	OK(save_version("f", 2, SHARDED));
	ck_assert(version_at("f") == 2 && count_files("f/{*,.cumoor*}") == 4);
}

static int no_locks(int fd)
{
	return ENOLCK;
}

/* In another process, since one's own saves take turns. */
static void save_shards(void)
{
	OK(save_version("f", 3, SHARDED));
}

static int overtake(void)
{
	OK(run_in_child(save_shards));
	return 0;
}

static int fail_next_step(void)
{
	steps.error = EIO;
	steps.fail_in = 1;
	return 0;
}

static int overtake_and_fail_next_step(void)
{
	overtake();
	return fail_next_step();
}

TEST(without_locks_a_single_file_spares_an_index_that_has_replaced_it)
{
	before_lock = no_locks;
	OK(save_version("f", 1, SHARDED));
	hook_rename("/0", overtake);
	OK(save_version("f" SINGLE, 2, NULL));
	ck_assert(!after_rename && version_at("f") == 3);
	OK(save_version("f" SINGLE, 4, NULL));
	ck_assert(version_at("f") == 4 && count_files("f/{*,.cumoor*}") == 1);
}

static pid_t save_stepwise(bool sharded, unsigned int version)
{
	pid_t child = fork();

	if (child)
		return child;
	stepwise = true;
	await_turn();
	_exit(sharded ? save_version("f", version, OPTIONS(.shard_bytes = MIB))
		      : save_version("f" SINGLE, version, NULL));
}

/* Wait until it has stopped again. False if it has ended instead. */
static bool is_stopped(pid_t child)
{
	int status;

	ck_assert(waitpid(child, &status, WUNTRACED) == child && (!status || WIFSTOPPED(status)));
	return status;
}

/* Two saves in turn 0, and three in turn 1. */
TEST_LOOP(without_locks_single_files_and_shards_may_be_saved_in_any_interleaving, 2)
{
	uint64_t seed = _i;

	enter_scratch_in_memory();
	before_lock = no_locks;
	OK(save_version("f", 1, SHARDED));
	for (int round = sanitized() ? 10 : 150; round; round--) {
		size_t running = 2 + _i;
		pid_t children[3];

		for (size_t i = 0; i < running; i++) {
			children[i] = save_stepwise((round + i) % 2, 2 + i);
			ck_assert(is_stopped(children[i]));
		}
		while (running) {
			size_t i = random_next(&seed) % running;

			OK(kill(children[i], SIGCONT));
			if (!is_stopped(children[i]))
				children[i] = children[--running];
			ck_assert_uint_le(version_at("f"), 4);
		}
		ck_assert_uint_eq(count_files("f{" SINGLE "," INDEX "}"), 1);
		ck_assert(version_at("f") > 1 && !count_files("f/.cumoor*"));
	}
}

TEST(without_locks_an_index_whose_shards_may_be_gone_is_not_put_back)
{
	before_lock = no_locks;
	OK(save_version("f", 1, SHARDED));
	hook_rename(INDEX, overtake_and_fail_next_step);
	FAILS(-EIO, "may have taken effect", save_version("f", 2, SHARDED));
	ck_assert_uint_eq(version_at("f"), 3);
}

static int lose_reply(void)
{
	return EIO;
}

/* As NFS may. Turn 0 is the index's rename, and turn 1 that of the file which it replaces. */
TEST_LOOP(a_rename_may_fail_and_still_have_happened, 2)
{
	OK(save_version("f", 1, SHARDED));
	OK(_i ? save_version("f" SINGLE, 1, NULL) : 0);
	hook_rename(_i ? SINGLE : INDEX, lose_reply);
	FAILS(-EIO, "may have taken effect", save_version("f", 2, SHARDED));
	ck_assert_uint_eq(version_at("f"), 2);
}

/* That is also what a rename reports when NFS sends it twice. */
static int find_it_gone(void)
{
	return ENOENT;
}

TEST(another_save_may_have_removed_the_single_file_first)
{
	OK(save_version("f", 1, SHARDED));
	OK(save_version("f" SINGLE, 1, NULL));
	hook_rename(SINGLE, find_it_gone);
	OK(save_version("f", 2, SHARDED));
	ck_assert(!after_rename && version_at("f") == 2);
}

TEST(a_cancel_does_not_hide_that_the_save_may_have_taken_effect)
{
	struct cumoor_request *request;

	OK(save_version("m", 1, NULL));
	hook_rename("/0", lose_reply);
	OK(cumoor_save_async(NULL, "m", checkpoint_new(2, 1000)->entries, TENSORS, NULL, NULL,
			     &request));
	while (cumoor_request_poll(request, NULL) == -EINPROGRESS)
		usleep(100);
	FAILS(-EIO, "may have taken effect", cumoor_request_cancel(request));
	ck_assert_uint_eq(version_at("m"), 2);
}

/* It is granted, and keeps nobody out. */
static int lock_of_another_machine(int fd)
{
	return strstr(path_of(fd), ".cumoor-lock") ? -1 : 0;
}

static bool give_up(uint64_t done, uint64_t total, void *data)
{
	return false;
}

static void begin_and_give_up(void)
{
	FAILS(-ECANCELED, "",
	      save_version("f", 3, OPTIONS(.shard_bytes = 2500, .progress = give_up)));
}

static int tidy_and_fail_next_step(void)
{
	OK(run_in_child(begin_and_give_up));
	return fail_next_step();
}

/* The other save only clears leftovers away. In turn 1 it finds no index at all. */
TEST_LOOP(with_locks_of_one_machine_a_failed_save_leaves_a_whole_checkpoint, 2)
{
	before_lock = lock_of_another_machine;
	OK(save_version("f", 1, SHARDED));
	hook_rename(INDEX, tidy_and_fail_next_step);
	FAILS(-EIO, "may have taken effect",
	      _i ? save_version("f" SINGLE, 2, NULL) : save_version("f", 2, SHARDED));
	ck_assert(!after_rename && version_at("f") == 2);
}

static void save_single(void)
{
	OK(save_version("f" SINGLE, 3, NULL));
}

static void (*other_save)(void);
static unsigned int failing_step;

static void run_other_save(void)
{
	OK(run_in_child(other_save));
}

static int fail_later_and_let_other_save_run(void)
{
	steps.error = EIO;
	steps.fail_in = failing_step;
	before_rename = run_other_save;
	return 0;
}

/*
 * A save fails at each step after its rename. Whatever it then finds out about the folder is stale
 * by its next rename, because the other save runs just before that, or else after the end.
 */
TEST_LOOP(with_locks_of_one_machine_a_failed_save_harms_no_other, 2 * 2 * 3)
{
	void (*const others[])(void) = { begin_and_give_up, save_shards, save_single };
	bool was_sharded = _i & 1, sharded = _i & 2;
	int err;

	enter_scratch_in_memory();
	capture_log();
	before_lock = lock_of_another_machine;
	other_save = others[_i / 4];
	OK(mkdir("f", 0777));
	do {
		OK(was_sharded ? save_version("f", 1, SHARDED) : save_version("f" SINGLE, 1, NULL));
		failing_step++;
		hook_rename(sharded ? INDEX : "/0", fail_later_and_let_other_save_run);
		err = sharded ? save_version("f", 2, SHARDED) : save_version("f" SINGLE, 2, NULL);
		steps.fail_in = 0;
		run_before_rename();
		if (other_save == begin_and_give_up)
			ck_assert_uint_le(version_at("f"), 2);
		else
			ck_assert_uint_eq(version_at("f"), 3);
	} while (err);
	ck_assert_uint_gt(failing_step, 1);
}

static void save_lone_file(void)
{
	OK(save_version("m", 3, NULL));
}

static int replace_and_fail_next_step(void)
{
	OK(run_in_child(save_lone_file));
	return fail_next_step();
}

TEST(a_failed_save_does_not_undo_one_that_succeeded_meanwhile)
{
	OK(save_version("m", 1, NULL));
	hook_rename("/0", replace_and_fail_next_step);
	FAILS(-EIO, "may have taken effect", save_version("m", 2, NULL));
	ck_assert_uint_eq(version_at("m"), 3);
}

static int check_lock_is_open_to_all(void)
{
	struct stat st;

	ck_assert(!stat("f/.cumoor-lock", &st) && (st.st_mode & ACCESSPERMS) == 0666);
	return 0;
}

TEST(every_user_can_wait_for_the_lock)
{
	umask(077);
	hook_rename(INDEX, check_lock_is_open_to_all);
	OK(save_version("f", 1, SHARDED));
	ck_assert(!after_rename);
}
