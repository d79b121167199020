// SPDX-License-Identifier: MIT
/* Whatever way a damaged checkpoint is read, that fails, and says where the damage is. */

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>

#include "checkpoint/checkpoint.h"
#include "rig/buffers.h"
#include "rig/heap.h"

#define ROWS 1200
#define COLUMNS 3001
#define SIZE ((size_t)ROWS * COLUMNS)
#define DAMAGED "m: tensor \"big\" is damaged"

static const uint64_t shape[] = { ROWS, COLUMNS }, three = 3;
static unsigned char *bytes;

/* Returns where "big" begins. */
static off_t save(void)
{
	struct cumoor_entry entries[] = { { "small", "U8", &three, 1, "abc" },
					  { "big", "U8", shape, 2, NULL } };
	struct stat st;

	enter_scratch();
	entries[1].ptr = bytes = random_bytes(SIZE, 1);
	OK(cumoor_save(NULL, "m", entries, 2, NULL, NULL));
	OK(stat("m", &st));
	return st.st_size - (off_t)SIZE;
}

/* Opening a file that has only just been written waits for the clock, so this one seems old. */
static void flip(const char *path, off_t at, unsigned char bits)
{
	int fd = open(path, O_RDWR);
	unsigned char byte;

	ck_assert(pread(fd, &byte, 1, at) == 1);
	byte ^= bits;
	ck_assert(pwrite(fd, &byte, 1, at) == 1);
	OK(futimens(fd, (struct timespec[2]){ 0 }));
	close(fd);
}

static int load_part(const struct cumoor_tensor *tensor, unsigned int dim, uint64_t start,
		     uint64_t count)
{
	struct cumoor_part part = {
		.tensor = tensor, .sliced = true, .dim = dim, .start = start, .count = count
	};
	int err = cumoor_load(dev, &part, 1, NULL, NULL, NULL);

	ck_assert(!part.ptr == !!err);
	if (!err)
		release(part.ptr, NULL);
	return err;
}

static void assert_buffer_is_refused(const struct cumoor_tensor *tensor,
				     struct cumoor_device *where)
{
	struct cumoor_access access = { .mode = CUMOOR_READ };

	OK(cumoor_buffer_from_tensor(tensor, &access.buffer));
	FAILS(-EBADMSG, DAMAGED, cumoor_acquire(where, &access, 1, NULL));
	FAILS(-EBADMSG, DAMAGED, cumoor_acquire(where, &access, 1, NULL));
	cumoor_buffer_unref(access.buffer);
}

static void assert_all_ways_fail(uint64_t row, uint64_t column)
{
	struct cumoor_slice slice = { "big", "U8", shape, 2, .ptr = malloc(SIZE) };
	const struct cumoor_tensor *big, *small;
	struct cumoor_model *model;

	OK(cumoor_model_open("m", &model));
	OK(cumoor_model_find(model, "big", &big) ?: cumoor_model_find(model, "small", &small));
	FAILS(-EBADMSG, DAMAGED, load_part(big, 0, 0, ROWS));
	FAILS(-EBADMSG, DAMAGED, load_part(big, 0, row, 1));
	FAILS(-EBADMSG, DAMAGED, load_part(big, 1, column, 1));
	FAILS(-EBADMSG, DAMAGED, cumoor_tensor_verify(big));
	FAILS(-EBADMSG, DAMAGED, cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL));
	assert_buffer_is_refused(big, dev);
	assert_buffer_is_refused(big, NULL);
	/* What is far from the damage can still be had. */
	OK(load_part(big, 0, (row + ROWS / 2) % ROWS, 1));
	OK(load_part(cumoor_model_tensor(model, 0), 0, 0, 3));
	cumoor_model_close(model);
	free(slice.ptr);
}

TEST_LOOP(one_wrong_bit_fails_every_read_that_has_it, 3)
{
	static const size_t places[] = { 0, MIB + 5, SIZE - 1 };
	off_t data;

	configure("CUMOOR_IO_MAP", _i == 1 ? "off" : "on");
	configure("CUMOOR_DIRECT", _i == 2 ? "always" : "auto");
	data = save();
	capture_log();
	start();
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		flip("m", data + (off_t)places[i], 1);
		assert_all_ways_fail(places[i] / COLUMNS, places[i] % COLUMNS);
		flip("m", data + (off_t)places[i], 1);
	}
	ck_assert_uint_eq(stats().blocks, 0);
}

TEST(a_buffer_is_checked_even_with_no_pinned_memory_left)
{
	struct cumoor_model *model;
	void *all;

	configure("CUMOOR_PINNED_LIMIT", "2M");
	flip("m", save() + 5000, 1);
	capture_log();
	start();
	OK(cumoor_pinned_alloc(0, 2 * MIB, &all));
	OK(cumoor_model_open("m", &model));
	assert_buffer_is_refused(cumoor_model_tensor(model, 1), dev);
	cumoor_model_close(model);
}

static void read_in_child(void)
{
	const uint64_t column[] = { ROWS, 1 };
	struct cumoor_slice slice = { "big", "U8", shape, 2, .ptr = malloc(SIZE) };
	struct cumoor_model *model;

	OK(cumoor_model_open("m", &model));
	OK(cumoor_tensor_verify(cumoor_model_tensor(model, 0)));
	FAILS(-EBADMSG, DAMAGED, cumoor_tensor_verify(cumoor_model_tensor(model, 1)));
	FAILS(-EBADMSG, DAMAGED, cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL));
	slice.count = column;
	FAILS(-EBADMSG, DAMAGED, cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL));
	cumoor_model_close(model);
	free(slice.ptr);
}

TEST(a_child_that_was_forked_after_the_first_use_checks_too)
{
	flip("m", save() + MIB + 5, 1);
	start();
	ck_assert_int_eq(run_in_child(read_in_child), 0);
}

static atomic_bool forking = true;

/* Refused or not, this takes a lock that is needed to open a model. */
static void *configure_again_and_again(void *unused)
{
	while (forking)
		cumoor_configure("CUMOOR_CHECKSUMS", "on");
	return NULL;
}

static void open_in_child(void)
{
	struct cumoor_model *model;

	signal(SIGALRM, SIG_DFL);
	alarm(10);
	_exit(cumoor_model_open("m", &model) != 0);
}

TEST(a_child_can_open_a_model_whatever_the_other_threads_were_doing)
{
	pthread_t thread;

	if (sanitized())
		skip("under a sanitizer a fork waits until the other threads rest, and this one never does");
	enter_scratch();
	OK(save_version("m", 1, NULL));
	OK(pthread_create(&thread, NULL, configure_again_and_again, NULL));
	for (int i = 0; i < 30; i++)
		ck_assert_int_eq(run_in_child(open_in_child), 0);
	forking = false;
	OK(pthread_join(thread, NULL));
}

static atomic_bool saving = true;

static void *scribble(void *memory)
{
	for (size_t turn = 0; saving; turn++)
		((volatile char *)memory)[turn * 4099 % SIZE] = (char)turn;
	return NULL;
}

/* The memory is aligned like the file, so that it could be written from where it is. */
TEST(host_memory_that_changes_during_a_save_still_matches_its_checksums)
{
	static _Alignas(4 * KIB) char memory[4 * MIB];
	struct cumoor_entry entries[] = { { "small", "U8", &three, 1, "abc" },
					  { "big", "U8", shape, 2, NULL } };
	struct cumoor_model *model;
	pthread_t thread;

	if (under_tsan())
		skip("it races on purpose");
	entries[1].ptr = memory + save();
	OK(pthread_create(&thread, NULL, scribble, (void *)entries[1].ptr));
	OK(cumoor_save(NULL, "m", entries, 2, NULL, NULL));
	saving = false;
	OK(pthread_join(thread, NULL));
	OK(cumoor_model_open("m", &model));
	OK(cumoor_tensor_verify(cumoor_model_tensor(model, 1)));
	cumoor_model_close(model);
}

TEST(two_pages_that_change_places_are_noticed)
{
	off_t data = save(), page = 4 * KIB;
	struct cumoor_model *model;
	int fd = open("m", O_WRONLY);

	ck_assert(pwrite(fd, bytes + page - data, page, 2 * page) == page);
	ck_assert(pwrite(fd, bytes + 2 * page - data, page, page) == page);
	OK(cumoor_model_open("m", &model));
	FAILS(-EBADMSG, DAMAGED, cumoor_tensor_verify(cumoor_model_tensor(model, 1)));
	cumoor_model_close(model);
}

/* Each processor has its own code for them. */
TEST(the_checksums_are_the_same_on_every_machine)
{
	char header[256] = "";

	save();
	ck_assert(pread(open("m", O_RDONLY), header, sizeof(header) - 1, 8) > 0);
	ck_assert_msg(strstr(header, "\"908fb54afa21250b xxh3 "), "the header is %s", header);
}

TEST(every_wrong_bit_of_a_header_is_noticed)
{
	struct cumoor_model *model;
	off_t length;

	enter_scratch_in_memory();
	length = save() - 3;
	for (off_t at = 0; at < length; at++) {
		for (int bit = 0; bit < 8; bit++) {
			int err;

			flip("m", at, 1 << bit);
			err = cumoor_model_open("m", &model);
			FAILS(at < 8 && err ? err : -EBADMSG,
			      at < 8 ? "m: " : "m: its header is damaged", err);
			flip("m", at, 1 << bit);
		}
	}
}

/* Its names are "0" and "1", so one may become the other. The second checksum covers the rest. */
TEST(every_wrong_bit_of_a_shards_header_is_noticed_but_in_its_first_checksum)
{
	struct cumoor_model *model;
	char header[1024] = "";
	const char *shard;
	uint64_t length;
	glob_t found;
	off_t spare;

	enter_scratch_in_memory();
	OK(save_version("f", 1, SHARDED));
	OK(glob("f/model-00001-*", 0, NULL, &found));
	shard = found.gl_pathv[0];
	ck_assert(pread(open(shard, O_RDONLY), header, sizeof(header) - 1, 0) > 0);
	memcpy(&length, header, sizeof(length));
	spare = strstr(header + 8, " xxh3 ") - 16 - header;
	for (off_t at = 8; at < 8 + (off_t)length; at += at + 1 == spare ? 17 : 1) {
		for (int bit = 0; bit < 8; bit++) {
			flip(shard, at, 1 << bit);
			FAILS(-EBADMSG, "its header is damaged", cumoor_model_open("f", &model));
			flip(shard, at, 1 << bit);
		}
	}
	globfree(&found);
}

/* It may be refused, or be harmless, as in "total_size". */
TEST(no_wrong_bit_of_an_index_loses_a_tensor)
{
	const char *index = "f/model.safetensors.index.json";
	unsigned int refusals = 0;
	struct cumoor_model *model;
	struct stat st;

	enter_scratch_in_memory();
	OK(save_version("f", 1, SHARDED));
	OK(stat(index, &st));
	for (off_t at = 0; at < st.st_size; at++) {
		for (int bit = 0; bit < 2; bit++) {
			int err;

			flip(index, at, 1 << bit);
			err = cumoor_model_open("f", &model);
			ck_assert(err != -ENOENT && (err || cumoor_model_count(model) == TENSORS));
			refusals += err == -EBADMSG;
			cumoor_model_close(model);
			flip(index, at, 1 << bit);
		}
	}
	ck_assert_uint_ge(refusals, TENSORS);
}

TEST(with_the_check_off_what_is_left_can_be_read)
{
	struct cumoor_model *model;

	configure("CUMOOR_CHECKSUMS", "off");
	flip("m", save(), 1);
	flip("m", 70, 1);
	OK(cumoor_model_open("m", &model));
	ck_assert_str_eq(cumoor_model_tensor(model, 1)->unchecked, "CUMOOR_CHECKSUMS is off");
	start();
	OK(load_part(cumoor_model_tensor(model, 1), 0, 0, ROWS));
	cumoor_model_close(model);
}

TEST(a_save_does_not_take_over_the_checksums_in_its_metadata)
{
	const char *metadata[] = { "cumoor.checksums", "old",  "a", "b",
				   "cumoor.dtype.0",   "C128", NULL };
	struct cumoor_model *model;
	const char *key, *value;

	OK(save_version("m", 1, OPTIONS(.metadata = metadata)));
	OK(cumoor_model_open("m", &model));
	OK(cumoor_model_metadata(model, 0, &key, &value));
	ck_assert(!strcmp(key, "a") && cumoor_model_metadata(model, 1, &key, &value) == -ENOENT);
	ck_assert(!cumoor_model_tensor(model, 0)->unchecked);
	cumoor_model_close(model);
}
