// SPDX-License-Identifier: MIT
#include <sys/wait.h>

#include "checkpoint/checkpoint.h"
#include "rig/kernel.h"

#define UNIT (512 * KIB)
#define LARGE_UNIT (3 * MIB)

static struct cumoor_request *save_later(const char *path, const struct checkpoint *checkpoint,
					 uint64_t shard_bytes)
{
	struct cumoor_request *request;

	OK(cumoor_save_async(dev, path, checkpoint->entries, TENSORS,
			     OPTIONS(.shard_bytes = shard_bytes), NULL, &request));
	return request;
}

/* With nothing in host memory, a save need not wait for its stream. */
static struct checkpoint *on_device(unsigned int version)
{
	struct checkpoint *checkpoint = checkpoint_new(version, UNIT);

	for (size_t i = 0; i < TENSORS; i++) {
		void *block = alloc(checkpoint->sizes[i], NULL);

		OK(cumoor_copy(dev, block, checkpoint->entries[i].ptr, checkpoint->sizes[i], NULL));
		checkpoint->entries[i].ptr = block;
	}
	return checkpoint;
}

static void spoil(const struct checkpoint *checkpoint, bool mixed)
{
	for (size_t i = 0; i < TENSORS; i++) {
		void *ptr = (void *)checkpoint->entries[i].ptr;

		if (!dev || (mixed && (i == 1 || i == 4)))
			memset(ptr, 0, checkpoint->sizes[i]);
		else
			OK(PLATFORM(fill, ptr, 0, checkpoint->sizes[i], NULL));
	}
}

/* Version 1 is saved, and pinned memory is warm: pinning may wait for a gate. */
static struct checkpoint *prepare(void)
{
	struct checkpoint *second;
	void *room;

	start();
	kernels_load();
	second = on_device(2);
	OK(cumoor_request_wait(save_later("m", on_device(1), 0), NULL));
	OK(cumoor_pinned_alloc_near(dev, 16 * UNIT, &room));
	OK(cumoor_pinned_free(room));
	return second;
}

TEST(it_saves_the_tensors_as_they_are_at_that_point_of_the_stream)
{
	const struct checkpoint *checkpoint;
	struct cumoor_request *request;
	struct gate *gate;
	uint64_t bytes;

	configure("CUMOOR_HOST_SEED", "1");
	checkpoint = prepare();
	gate = gate_close(NULL);
	request = save_later("m", checkpoint, 0);
	spoil(checkpoint, false);
	FAILS(-EINPROGRESS, "", cumoor_request_poll(request, &bytes));
	ck_assert(!bytes && version_at("m") == 1);
	gate_open(gate);
	while (cumoor_request_poll(request, &bytes) == -EINPROGRESS)
		usleep(100);
	ck_assert(bytes == checkpoint->bytes && version_at("m") == 2);
	FAILS(-EALREADY, "before the cancel", cumoor_request_cancel(request));
}

/* Turns differ in the limit, in having a device, and in being sharded. */
TEST_LOOP(what_exceeds_the_pinned_limit_is_streamed, 12)
{
	static const char *const limits[] = { "8M", "18M", "1G" };
	const struct checkpoint *checkpoint;
	struct cumoor_request *request;

	configure("CUMOOR_PINNED_LIMIT", limits[_i / 4]);
	configure("CUMOOR_HOST_SEED", "1");
	capture_log();
	if (_i & 1)
		start();
	checkpoint = checkpoint_new(1, LARGE_UNIT);
	request = save_later("m", checkpoint, _i & 2 ? 7 * MIB : 0);
	ck_assert(_i / 4 == 2 || count_files("{.,m}/{m,*.json,.cumoor*/*/[0-9]}"));
	spoil(checkpoint, true);
	OK(cumoor_request_wait(request, NULL));
	ck_assert_uint_eq(version_at("m"), 1);
	ck_assert(!dev || pinned_stats().blocks == 1);
}

TEST(a_cancel_keeps_the_previous_checkpoint_and_waits_for_no_stream)
{
	const struct checkpoint *checkpoint = prepare();
	uint64_t blocks = pinned_stats().blocks;
	struct gate *gate = gate_close(NULL);

	OK(cumoor_request_cancel(save_later("m", checkpoint, 0)));
	ck_assert_uint_ge(pinned_stats().pending_bytes, checkpoint->bytes);
	gate_open(gate);
	ck_assert(version_at("m") == 1 && !count_files(".cumoor*"));
	ck_assert_uint_eq(pinned_stats().blocks, blocks);
}

TEST(saves_to_one_path_take_effect_in_the_order_of_their_calls)
{
	const struct checkpoint *slow = prepare(), *quick = checkpoint_new(3, KIB);
	struct cumoor_request *request;
	cumoor_stream other = new_stream(false);
	struct gate *gate;

	OK(cumoor_sync(dev, NULL));
	gate = gate_close(NULL);
	request = save_later("m", slow, 0);
	OK(cumoor_save(dev, "elsewhere", quick->entries, TENSORS, NULL, other));
	gate_open_soon(gate);
	OK(cumoor_save(dev, "./m", quick->entries, TENSORS, NULL, other));
	OK(cumoor_request_wait(request, NULL));
	ck_assert_uint_eq(version_at("m"), 3);
}

TEST(a_bad_path_is_refused_at_once)
{
	const struct checkpoint *checkpoint = prepare();
	uint64_t blocks = pinned_stats().blocks;
	struct cumoor_request *request;

	FAILS(-ENOENT, "cannot find the folder",
	      cumoor_save_async(dev, "no/m", checkpoint->entries, TENSORS, NULL, NULL, &request));
	ck_assert_uint_eq(pinned_stats().blocks, blocks);
}

TEST(it_does_not_depend_on_the_current_folder)
{
	const struct checkpoint *checkpoint = prepare();
	struct gate *gate = gate_close(NULL);
	struct cumoor_request *request = save_later("m", checkpoint, 0);

	write_text("sub/file", "");
	OK(chdir("sub"));
	gate_open(gate);
	OK(cumoor_request_wait(request, NULL));
	ck_assert_uint_eq(version_at("../m"), 2);
}

static struct cumoor_request *volatile never_ended;

static void save_and_exit(void)
{
	const struct checkpoint *checkpoint;

	/* The first save comes before the driver, and so does its exit handler. */
	OK(cumoor_save(NULL, "m", checkpoint_new(1, KIB)->entries, TENSORS, NULL, NULL));
	checkpoint = prepare();
	delay(200000, NULL);
	never_ended = save_later("m", checkpoint, 0);
}

static void save_from_the_host_and_exit(void)
{
	never_ended = save_later("m", checkpoint_new(2, LARGE_UNIT), 0);
}

TEST_LOOP(exit_finishes_it, 2)
{
	enter_scratch();
	OK(run_in_child(_i ? save_and_exit : save_from_the_host_and_exit));
	ck_assert(version_at("m") == 2 && !count_files(".cumoor*"));
}

static void sleep_for_good(void *data)
{
	for (;;)
		pause();
}

static void stall_save_and_exit(void)
{
	const struct checkpoint *checkpoint = prepare();

	ck_assert(freopen("warnings", "w", stderr));
	OK(cumoor_stream_call(dev, NULL, sleep_for_good, NULL));
	never_ended = save_later("m", checkpoint, 0);
}

TEST(exit_gives_up_on_a_stream_that_hangs)
{
	use_host(); /* the driver's own exit would wait for it */
	enter_scratch();
	OK(run_in_child(stall_save_and_exit));
	ck_assert(strstr(read_text("warnings"), "cannot save m: its stream was still busy"));
	ck_assert(version_at("m") == 1 && !count_files(".cumoor*"));
}

TEST(a_forked_child_neither_waits_for_it_nor_harms_it)
{
	struct cumoor_request *request = save_later("m", checkpoint_new(1, LARGE_UNIT), 0);
	pid_t child = fork();
	int status;

	if (!child) {
		FAILS(-ECHILD, "forked", cumoor_request_wait(request, NULL));
		exit(0);
	}
	ck_assert(waitpid(child, &status, 0) == child && !status);
	OK(cumoor_request_wait(request, NULL));
	ck_assert_uint_eq(version_at("m"), 1);
}

TEST(what_is_printed_to_a_closed_stream_does_not_land_in_it)
{
	const struct checkpoint *checkpoint = prepare();
	struct gate *gate = gate_close(NULL);
	struct cumoor_request *request;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		close(fd);
	request = save_later("m", checkpoint, 0);
	gate_open(gate);
	while (cumoor_request_poll(request, NULL) == -EINPROGRESS)
		for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
			if (write(fd, "step", 4) >= 0)
				ck_abort_msg("descriptor %d is a file of the library's", fd);
	OK(cumoor_request_wait(request, NULL));
	ck_assert_uint_eq(version_at("m"), 2);
}
