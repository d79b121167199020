// SPDX-License-Identifier: MIT
/* Buffers under pressure: to pinned memory, to the spill file, and when that fails. */

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "rig/buffers.h"
#include "rig/files.h"
#include "rig/spy.h"

#define SIZE (2 * MIB)
#define MANY 16

static struct cumoor_buffer *buffers[MANY];
static cumoor_stream s;

/* The device has room for four. */
static void set_up(const char *pinned_limit, bool spill)
{
	enter_scratch();
	mkdir("spill", 0700);
	configure("CUMOOR_SPILL_DIR", spill ? "spill" : "");
	configure("CUMOOR_PINNED_LIMIT", pinned_limit);
	capture_log();
	spy_install();
	start_with_limit("8M");
	kernels_load();
	s = new_stream(true);
	for (int i = 0; i < MANY; i++)
		buffers[i] = new_buffer(SIZE);
}

static void write_first(int count)
{
	for (int i = 0; i < count; i++)
		write_buffer(dev, buffers[i], i + 1, s);
}

static void read_first(int count)
{
	for (int i = 0; i < count; i++)
		read_buffer(dev, buffers[i], i + 1, s);
	assert_intact(s);
}

static struct stat spill_file(void)
{
	char path[32], target[512];
	struct stat st;

	for (int fd = 0; fd < 1024; fd++) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		memset(target, 0, sizeof(target));
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "/spill/") &&
		    !fstat(fd, &st))
			return st;
	}
	ck_abort_msg("there is no spill file");
	return st;
}

TEST(the_least_recently_used_leaves_for_pinned_memory)
{
	set_up("1G", false);
	write_first(4);
	read_buffer(dev, buffers[0], 1, s);
	write_buffer(dev, buffers[4], 5, s);
	ck_assert(!info_of(buffers[1]).devices && info_of(buffers[1]).host);
	ck_assert(info_of(buffers[0]).devices && info_of(buffers[2]).devices);
	read_first(5);
	ck_assert(!stats().failures && stats().peak_reserved_bytes <= 8 * MIB);
}

TEST(clean_copies_are_just_dropped)
{
	set_up("1G", false);
	for (int i = 0; i < MANY; i++)
		write_buffer(NULL, buffers[i], i + 1, NULL);
	read_first(MANY);
	read_first(MANY);
	ck_assert_uint_ge(moved(dev, CUMOOR_HOST_TO_DEVICE), SIZE * (2 * MANY - 4));
	ck_assert_uint_eq(moved(dev, CUMOOR_DEVICE_TO_HOST), 0);
}

/* Also where the bytes would fit but the pages do not, and where host pages could stand in. */
TEST_LOOP(eviction_does_not_hold_up_the_host, 3)
{
	uint64_t seed = 1;
	struct gate *gate;
	void *pinned;

	configure("CUMOOR_OVERFLOW", _i == 2 ? "64M" : "0");
	set_up("1G", false);
	for (int i = 0; _i && i < MANY; i++) {
		cumoor_buffer_unref(buffers[i]);
		buffers[i] = new_buffer(MIB + random_next(&seed) % 2048 * KIB);
	}
	OK(cumoor_pinned_alloc_near(dev, SIZE * MANY * 4, &pinned));
	OK(cumoor_pinned_free(pinned));
	write_first(4);
	gate = gate_close(s);
	write_first(MANY);
	for (int i = 0; i < MANY; i++)
		read_buffer(dev, buffers[i], i + 1, s);
	gate_open(gate);
	assert_intact(s);
	ck_assert_uint_eq(stats().overflow_bytes, 0);
}

TEST(a_plain_allocation_evicts_idle_buffers_but_never_acquired_ones)
{
	void *block, *held;

	set_up("1G", false);
	write_first(4);
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, 9 * MIB, s, &block));
	ck_assert_uint_eq(stats().used_bytes, 8 * MIB);
	held = acquire(dev, buffers[0], CUMOOR_READ, s);
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, 7 * MIB, s, &block));
	paint(block = alloc(6 * MIB, s), 6 * MIB, 99, s);
	inspect(held, SIZE, 1, s);
	release(block, s);
	read_first(4);
}

TEST(a_prefetch_moves_data_while_the_stream_is_busy)
{
	struct gate *gate;

	set_up("1G", false);
	write_buffer(NULL, buffers[0], 1, NULL);
	gate = gate_close(s);
	OK(cumoor_prefetch(dev, buffers[1]));
	OK(cumoor_prefetch(dev, buffers[0]));
	for (int tries = 0; tries < 5000 && !moved(dev, CUMOOR_HOST_TO_DEVICE); tries++)
		usleep(1000);
	gate_open(gate);
	read_first(1);
	ck_assert(spy.copy.calls == 1 && stats().used_bytes == SIZE);
}

TEST(past_pinned_memory_buffers_go_to_a_private_file_with_no_name)
{
	DIR *folder;
	int names = 0;

	set_up("8M", true);
	write_first(MANY);
	read_first(MANY);
	for (int i = 0; i < MANY; i++)
		assert_buffer(buffers[i], i + 1);
	ck_assert(info_of(buffers[0]).stored && pinned_stats().peak_reserved_bytes <= 8 * MIB);
	ck_assert_uint_ge(moved(NULL, CUMOOR_HOST_TO_FILE), 8 * SIZE);
	ck_assert(!spill_file().st_nlink && !(spill_file().st_mode & 077));
	for (folder = opendir("spill"); readdir(folder);)
		names++;
	closedir(folder);
	ck_assert_int_eq(names, 2);
}

/* Which buffers spill in a pass depends on how far the stream lags, so they are counted. */
static uint64_t written_beyond_what_is_stored(void)
{
	uint64_t bytes = moved(NULL, CUMOOR_HOST_TO_FILE) + moved(dev, CUMOOR_DEVICE_TO_FILE);

	for (int i = 0; i < MANY; i++)
		bytes -= info_of(buffers[i]).stored ? SIZE : 0;
	return bytes;
}

TEST(spilled_buffers_are_written_once_and_give_their_room_back)
{
	set_up("8M", true);
	for (int round = 0; round < 3; round++) {
		uint64_t outdated;

		write_first(MANY);
		outdated = written_beyond_what_is_stored();
		for (int pass = 0; pass < 3; pass++) {
			read_first(MANY);
			ck_assert_uint_eq(written_beyond_what_is_stored(), outdated);
		}
	}
	ck_assert_uint_le(spill_file().st_size, MANY * SIZE);
	for (int i = 0; i < MANY; i++)
		cumoor_buffer_unref(buffers[i]);
	ck_assert_uint_lt(spill_file().st_blocks * 512, SIZE);
}

TEST(a_buffer_larger_than_pinned_memory_spills_straight_from_the_device)
{
	struct cumoor_device *second;
	struct cumoor_buffer *large;

	configure("CUMOOR_PEER", "off");
	configure("CUMOOR_DEVICES", "0,0");
	set_up("4M", true);
	OK(cumoor_device_get(1, &second));
	large = new_buffer(6 * MIB);
	write_buffer(dev, large, 77, s);
	write_first(2);
	ck_assert(info_of(large).stored && !info_of(large).devices);
	read_buffer(dev, large, 77, s);
	write_buffer(dev, large, 78, s);
	read_buffer(second, large, 78, NULL);
	OK(cumoor_sync(second, NULL));
	read_first(2);
	ck_assert_uint_ge(moved(dev, CUMOOR_DEVICE_TO_FILE), 12 * MIB);
}

static int fill_up(void)
{
	struct cumoor_access access = { .mode = CUMOOR_OVERWRITE };

	for (int i = 0; i < MANY; i++) {
		access.buffer = buffers[i];
		if (cumoor_acquire(dev, &access, 1, s))
			return i;
		paint(access.ptr, SIZE, i + 1, s);
		OK(cumoor_release(dev, &access, 1, s));
	}
	return MANY;
}

TEST_LOOP(a_failed_spill_is_an_error_that_loses_nothing, 4)
{
	static const char *const causes[] = { "No space left", "Input/output error",
					      "cannot make a file in spill",
					      "CUMOOR_SPILL_DIR is not set" };
	int written;

	configure("CUMOOR_IO", "threads");
	set_up("8M", _i != 3);
	if (_i == 2)
		rmdir("spill");
	steps.error = _i ? EIO : ENOSPC;
	steps.lasting = true;
	steps.fail_in = _i < 2;
	written = fill_up();
	ck_assert_int_eq(written, 8);
	ck_assert_msg(strstr(cumoor_error(), causes[_i]), "%s", cumoor_error());

	steps.lasting = false;
	steps.fail_in = 0;
	mkdir("spill", 0700);
	if (_i == 3)
		OK(cumoor_limit_set(NULL, GIB));
	read_first(written);
	ck_assert_int_eq(fill_up(), MANY);
	read_first(MANY);
}

TEST(where_the_oldest_cannot_leave_a_clean_one_does)
{
	set_up("4M", false);
	write_first(2);
	write_buffer(NULL, buffers[2], 3, NULL);
	write_buffer(NULL, buffers[3], 4, NULL);
	acquire(NULL, buffers[2], CUMOOR_READ, NULL);
	acquire(NULL, buffers[3], CUMOOR_READ, NULL);
	read_first(4);
	write_buffer(dev, buffers[4], 5, s);
	ck_assert(info_of(buffers[0]).devices && !info_of(buffers[2]).devices);
}

TEST(a_copy_that_could_not_leave_does_once_it_is_clean)
{
	struct cumoor_device *second;
	void *block;

	configure("CUMOOR_DEVICES", "0,0");
	set_up("2M", false);
	OK(cumoor_device_get(1, &second));
	OK(cumoor_pinned_alloc(-1, SIZE, &block));
	cumoor_buffer_unref(buffers[2]);
	buffers[2] = new_buffer(2 * SIZE);
	write_first(3);
	FAILS(-ENOMEM, "could not leave", cumoor_alloc(dev, SIZE, s, &block));
	read_buffer(second, buffers[2], 3, NULL);
	release(alloc(2 * SIZE, s), s);
	ck_assert_uint_eq(info_of(buffers[2]).devices, 2);
}

/* Two clean ones take turns in the one place that is left. Each try at the others is a failure. */
TEST(copies_that_cannot_leave_are_tried_again_only_now_and_then)
{
	struct cumoor_buffer *stuck[96];
	void *pinned;

	set_up("6M", false);
	write_buffer(NULL, buffers[0], 1, NULL);
	write_buffer(NULL, buffers[1], 2, NULL);
	acquire(NULL, buffers[0], CUMOOR_READ, NULL);
	acquire(NULL, buffers[1], CUMOOR_READ, NULL);
	OK(cumoor_pinned_alloc(-1, SIZE, &pinned));
	for (size_t i = 0; i < ARRAY_SIZE(stuck); i++)
		write_buffer(dev, stuck[i] = new_buffer(60 * KIB), 9, s);
	for (int i = 0; i < 100; i++)
		read_first(2);
	ck_assert_uint_le(pinned_stats().failures, 10);

	OK(cumoor_pinned_free(pinned));
	OK(cumoor_limit_set(NULL, GIB));
	for (int i = 0; i < 100; i++)
		read_first(2);
	ck_assert(info_of(stuck[0]).host && info_of(buffers[0]).devices &&
		  info_of(buffers[1]).devices);
}

static bool drop_a_block(size_t size, void *data)
{
	void **block = data;

	/* It runs with no lock held, so it may even look at the buffer that needs the room. */
	ck_assert_uint_eq(info_of(buffers[0]).size, size);
	release(*block, s);
	*block = NULL;
	return true;
}

TEST(the_pressure_callback_makes_room_for_buffers_too)
{
	void *block;

	set_up("1G", false);
	block = alloc(8 * MIB, s);
	OK(cumoor_pressure_set(dev, drop_a_block, &block));
	write_first(1);
	ck_assert_ptr_null(block);
	read_first(1);
}

TEST(where_the_oldest_is_too_large_to_leave_a_smaller_one_does)
{
	set_up("2M", false);
	cumoor_buffer_unref(buffers[0]);
	buffers[0] = new_buffer(2 * SIZE);
	write_first(4);
	ck_assert(info_of(buffers[0]).devices && info_of(buffers[1]).host);
}

/* What is being acquired fills pinned memory, so there is none for staging. */
TEST_LOOP(spilling_and_reading_back_need_no_pinned_memory, 2)
{
	struct cumoor_access all[4];

	set_up("8M", true);
	for (int i = 0; i < 4; i++) {
		write_buffer(NULL, buffers[4 + i], i + 5, NULL);
		all[i] = (struct cumoor_access){ buffers[4 + i],
						 _i ? CUMOOR_READ_WRITE : CUMOOR_READ, NULL };
	}
	write_first(4);
	OK(cumoor_acquire(dev, all, 4, s));
	OK(cumoor_release(dev, all, 4, s));
	OK(cumoor_acquire(NULL, all, 4, NULL));
	read_first(4);
	OK(cumoor_release(NULL, all, 4, NULL));
	read_first(8);
}

TEST(buffers_that_fit_together_are_acquired_however_they_lie)
{
	struct cumoor_access all[4];

	set_up("1G", false);
	for (int i = 0; i <= 8; i++) {
		cumoor_buffer_unref(buffers[i]);
		buffers[i] = new_buffer(i < 8 ? MIB : 4 * MIB);
	}
	write_first(8);
	for (int i = 0; i < 3; i++)
		all[i] = (struct cumoor_access){ buffers[2 * i + 1], CUMOOR_READ, NULL };
	all[3] = (struct cumoor_access){ buffers[8], CUMOOR_OVERWRITE, NULL };
	OK(cumoor_acquire(dev, all, 4, s));
	paint(all[3].ptr, 4 * MIB, 9, s);
	OK(cumoor_release(dev, all, 4, s));
	read_first(9);
}

TEST(an_allocation_that_cannot_fit_evicts_nothing)
{
	void *block;

	set_up("1G", false);
	alloc(4 * MIB, s);
	write_first(2);
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, 6 * MIB, s, &block));
	ck_assert(info_of(buffers[0]).devices && info_of(buffers[1]).devices);
}

TEST(a_copy_with_a_stalled_reader_is_passed_over)
{
	cumoor_stream stalled;
	struct gate *gate;

	set_up("1G", false);
	stalled = new_stream(false);
	for (int i = 0; i < MANY; i++)
		write_buffer(NULL, buffers[i], i + 1, NULL);
	gate = gate_close(stalled);
	read_buffer(dev, buffers[0], 1, stalled);
	for (int i = 1; i < MANY; i++) {
		read_buffer(dev, buffers[i], i + 1, s);
		assert_intact(s);
	}
	gate_open(gate);
	assert_intact(stalled);
}

static void *write_another(void *data)
{
	write_buffer(dev, buffers[1], 2, NULL);
	return NULL;
}

TEST_LOOP(a_buffer_can_be_dropped_or_read_while_another_thread_spills_it, 2)
{
	struct gate *gate;
	pthread_t thread;

	set_up("2M", true);
	cumoor_buffer_unref(buffers[0]);
	buffers[0] = new_buffer(8 * MIB);
	gate = gate_close(s);
	write_first(1);
	OK(pthread_create(&thread, NULL, write_another, NULL));
	usleep(100000);
	if (_i)
		read_buffer(dev, buffers[0], 1, s);
	cumoor_buffer_unref(buffers[0]);
	gate_open(gate);
	OK(pthread_join(thread, NULL));
	assert_buffer(buffers[1], 2);
	assert_intact(s);
	ck_assert_uint_eq(stats().used_bytes, SIZE);
}

#define CROWD 16
#define EACH 8

/* They keep memory full until the last thread is done. */
static struct cumoor_buffer *crowds_buffers[CROWD][EACH];
static atomic_uint refused, granted;

static void *crowd_in(void *data)
{
	uint64_t seed = (uintptr_t)data;
	struct cumoor_device *where = seed % 4 ? dev : NULL;
	struct cumoor_buffer **own = crowds_buffers[seed];

	for (size_t i = 0; i < EACH; i++)
		own[i] = new_buffer(1 + random_next(&seed) % (400 * KIB));
	for (size_t i = 0; i < 3 * EACH; i++) {
		struct cumoor_access access = { own[i % EACH], CUMOOR_WRITE, NULL };
		int err = cumoor_acquire(where, &access, 1, NULL);

		OK(err == -ENOMEM ? 0 : err);
		refused += err != 0;
		granted += !err && !cumoor_release(where, &access, 1, NULL);
	}
	return NULL;
}

/* With no spill folder, with one that is full, and with one that works. */
TEST_LOOP(threads_that_find_all_memory_full_each_get_an_answer, 3)
{
	pthread_t threads[CROWD];

	enter_scratch_in_memory();
	configure("CUMOOR_IO", "threads");
	set_up("12M", _i);
	steps.error = ENOSPC;
	steps.fail_always = _i == 1;
	for (uintptr_t i = 0; i < CROWD; i++)
		OK(pthread_create(&threads[i], NULL, crowd_in, (void *)i));
	for (int i = 0; i < CROWD; i++)
		OK(pthread_join(threads[i], NULL));
	for (int i = 0; i < CROWD * EACH; i++)
		cumoor_buffer_unref(crowds_buffers[i / EACH][i % EACH]);
	ck_assert_uint_eq(refused + granted, CROWD * 24);
	ck_assert_msg(_i == 2 ? !refused : refused && granted, "%u were refused", refused);
}

static const struct cumoor_platform *unhooked;
static _Thread_local bool overtaken;
static atomic_uint asked, overtakers;

static void *overtake(void *data)
{
	while (asked != UINT_MAX) {
		if (overtakers >= asked) {
			usleep(100);
			continue;
		}
		OK(cumoor_buffer_discard(buffers[1 + overtakers % (MANY - 1)]));
		write_buffer(dev, buffers[1 + overtakers % (MANY - 1)], 1, NULL);
		overtakers++;
	}
	return NULL;
}

/* For each buffer that this thread evicts, the other brings one in, unless it is held back. */
static int copy_and_be_overtaken(void *ctx, void *dst, const void *src, size_t size,
				 cumoor_stream stream)
{
	if (overtaken && overtakers == asked) {
		ck_assert_uint_lt(++asked, 100);
		for (int ms = 0; ms < 200 && overtakers < asked; ms++)
			usleep(1000);
	}
	return unhooked->copy(ctx, dst, src, size, stream);
}

static void note_call(void *called)
{
	*(atomic_bool *)called = true;
}

/* An acquire, and an allocation that is no buffer's. */
TEST_LOOP(a_call_ends_though_others_keep_filling_the_room_that_it_makes, 2)
{
	struct cumoor_access access = { .mode = CUMOOR_OVERWRITE };
	struct cumoor_platform hooked;
	atomic_bool called = false;
	pthread_t thread;

	OK(cumoor_platform_find("host", &unhooked));
	hooked = *unhooked;
	hooked.name = "hooked";
	hooked.copy = copy_and_be_overtaken;
	OK(cumoor_platform_register(&hooked));
	use_host();
	configure("CUMOOR_PLATFORM", "hooked");
	start_with_limit("16M");
	for (int i = 0; i < MANY; i++)
		write_buffer(dev, buffers[i] = new_buffer(SIZE), 1, NULL);
	access.buffer = new_buffer(14 * MIB);
	OK(pthread_create(&thread, NULL, overtake, NULL));
	overtaken = true;
	if (_i) {
		release(alloc(14 * MIB, NULL), NULL);
	} else {
		OK(cumoor_acquire(dev, &access, 1, NULL));
		OK(cumoor_release(dev, &access, 1, NULL));
	}
	OK(cumoor_defer(dev, NULL, note_call, &called));
	OK(cumoor_sync(dev, NULL));
	ck_assert(called);
	asked = UINT_MAX;
	OK(pthread_join(thread, NULL));
	ck_assert_uint_gt(overtakers, 8);
	cumoor_buffer_unref(access.buffer);
}
