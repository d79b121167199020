// SPDX-License-Identifier: MIT
/* Which uncached reads leave their file in the page cache. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "rig/files.h"

#define SHARD (4 * MIB)
#define HEADER "{'%s':{'dtype':'U8','shape':[512,8192],'data_offsets':[0,4194304]}}"

/* Enough for a model of one shard, and not for one of two. */
#define ROOM_FOR_ONE (3 * SHARD)

/* Opening a model reads its header and a few more pages, and the kernel reads a little ahead. */
#define FEW_PAGES MIB

static unsigned char *bytes;

/* An uncached file with one tensor, which is named like it. */
static int make_shard(const char *path)
{
	char header[256];
	int fd;

	bytes = bytes ? bytes : random_bytes(SHARD, 1);
	snprintf(header, sizeof(header), HEADER, path);
	write_safetensors(path, header, bytes, SHARD);
	fd = open(path, O_RDONLY);
	uncache(fd);
	return fd;
}

/* A test may leave its last one open. */
static struct cumoor_model *open_model(const char *path)
{
	static struct cumoor_model *model;

	OK(cumoor_model_open(path, &model));
	return model;
}

static void load_first(const struct cumoor_model *model)
{
	struct cumoor_part part = { .tensor = cumoor_model_tensor(model, 0) };

	OK(cumoor_load(dev, &part, 1, NULL, NULL, NULL));
	assert_holds(part.ptr, bytes, SHARD, NULL);
}

static void read_tensor(int fd)
{
	void *block = alloc(SHARD, NULL);

	OK(cumoor_read(dev, block, SHARD, fd, lseek(fd, 0, SEEK_END) - SHARD, NULL));
	assert_holds(block, bytes, SHARD, NULL);
}

static void assert_cached(int fd, bool cached)
{
	if (cached)
		ck_assert_uint_ge(cached_bytes(fd), SHARD);
	else
		ck_assert_uint_lt(cached_bytes(fd), FEW_PAGES);
}

TEST_LOOP(a_model_is_cached_if_it_fits_or_the_setting_says_so, 5)
{
	static const struct {
		const char *direct, *io;
		bool fits, cached;
	} cases[] = {
		{ "auto", "auto", true, true },	   { "auto", "threads", true, true },
		{ "auto", "auto", false, false },  { "never", "auto", false, true },
		{ "always", "auto", true, false },
	};
	int fd = make_shard("m.safetensors");
	struct cumoor_model *model;

	configure("CUMOOR_DIRECT", cases[_i].direct);
	configure("CUMOOR_IO", cases[_i].io);
	fake_available_memory(cases[_i].fits ? ROOM_FOR_ONE : SHARD);
	start();
	model = open_model("m.safetensors");
	load_first(model);
	cumoor_model_close(model);
	assert_cached(fd, cases[_i].cached);
}

/* The limit is on the parent, and nearly all of it is in use: partly by cached files, or not. */
TEST_LOOP(what_is_left_under_the_cgroups_limit_counts, 4)
{
	bool v1 = _i / 2, by_files = _i % 2;
	int fd = make_shard("m.safetensors");

	fake_available_memory(100 * GIB);
	if (v1) {
		write_text("root/proc/self/cgroup", "4:memory:/job/task\n");
		write_text("root/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "100000000\n");
		write_text("root/sys/fs/cgroup/memory/job/memory.usage_in_bytes", "95000000\n");
		write_text("root/sys/fs/cgroup/memory/job/memory.stat",
			   by_files ? "active_file 0\ntotal_active_file 9000000\n" : "");
	} else {
		write_text("root/proc/self/cgroup", "0::/job/task\n");
		write_text("root/sys/fs/cgroup/job/memory.high", "100000000\n");
		write_text("root/sys/fs/cgroup/job/memory.current", "95000000\n");
		write_text("root/sys/fs/cgroup/job/memory.stat",
			   by_files ? "inactive_file 9000000\nactive_file 0\n" : "");
	}
	start();
	read_tensor(fd);
	assert_cached(fd, by_files);
}

/* Opened alone, or read through a descriptor. */
TEST_LOOP(a_shard_counts_with_the_rest_of_its_model, 8)
{
	static const struct {
		const char *path, *other;
		bool together;
	} cases[] = {
		{ "m-00002-of-00002.safetensors", "m-00001-of-00002.safetensors", true },
		{ "m-9-of-10.bin", "m-10-of-10.bin", true },
		{ "[a]/named.safetensors", "[a]/other.safetensors", true },
		{ "[a]/epoch-0.safetensors", "[a]/epoch-1.safetensors", false },
	};
	int fd = make_shard(cases[_i / 2].path);

	make_shard(cases[_i / 2].other);
	write_text("[a]/model.safetensors.index.json",
		   "{\"weight_map\":{\"a\":\"named.safetensors\",\"b\":\"other.safetensors\"}}");
	fake_available_memory(ROOM_FOR_ONE);
	start();
	if (_i % 2)
		read_tensor(fd);
	else
		load_first(open_model(cases[_i / 2].path));
	assert_cached(fd, !cases[_i / 2].together);
}

TEST(a_descriptor_has_the_verdict_on_its_open_model)
{
	int fd = make_shard("m/a.safetensors");

	make_shard("m/b.safetensors");
	fake_available_memory(ROOM_FOR_ONE);
	start();
	open_model("m");
	read_tensor(fd);
	assert_cached(fd, false);
}

TEST(a_blob_counts_with_the_shards_of_its_snapshot)
{
	int fd = make_shard("hub/blobs/aa");

	make_shard("hub/blobs/bb");
	write_text("hub/snapshots/main/config.json", "{}");
	OK(symlink("../../blobs/aa", "hub/snapshots/main/m-1-of-2.safetensors"));
	OK(symlink("../../blobs/bb", "hub/snapshots/main/m-2-of-2.safetensors"));
	fake_available_memory(ROOM_FOR_ONE);
	start();
	read_tensor(fd);
	assert_cached(fd, false);
}

TEST_LOOP(ranks_files_add_up_unless_they_are_the_same_ones, 2)
{
	int fd = make_shard(_i ? "rank-71/m.safetensors" : "all/m.safetensors");

	make_shard("rank-70/m.safetensors");
	setenv("RANK", "71", 1);
	setenv("LOCAL_RANK", "77", 1);
	setenv("LOCAL_WORLD_SIZE", "80", 1);
	fake_available_memory(ROOM_FOR_ONE);
	start();
	read_tensor(fd);
	assert_cached(fd, !_i);
}

TEST(a_removed_file_is_not_cached)
{
	int fd = make_shard("m.safetensors");

	OK(unlink("m.safetensors"));
	start();
	read_tensor(fd);
	assert_cached(fd, false);
}

TEST_LOOP(a_row_shard_fetches_its_own_bytes_and_a_column_shard_everyones, 2)
{
	int fd = make_shard("m.safetensors");
	struct cumoor_part part = { 0 };

	start();
	part.tensor = cumoor_model_tensor(open_model("m.safetensors"), 0);
	OK(cumoor_part_shard(&part, _i, 3, 8));
	OK(cumoor_load(dev, &part, 1, NULL, NULL, NULL));
	assert_holds(part.ptr, bytes + (_i ? 3 * KIB : 3 * SHARD / 8), KIB, NULL);
	ck_assert_uint_ge(cached_bytes(fd), SHARD / 8);
	assert_cached(fd, _i);
}

/* The other process has the model open until its pipe is closed. */
TEST(a_model_that_is_too_large_is_cached_only_while_it_is_shared)
{
	int fd = make_shard("m.safetensors"), opened[2], done[2];
	struct cumoor_model *model;
	pid_t other;
	char byte;

	fake_available_memory(SHARD);
	OK(pipe(opened) | pipe(done));
	other = fork();
	model = open_model("m.safetensors");
	close(opened[1]);
	if (!other) {
		close(done[1]);
		_exit((int)read(done[0], &byte, 1));
	}
	ck_assert_int_eq(read(opened[0], &byte, 1), 0);
	start();
	load_first(model);
	assert_cached(fd, true);
	close(done[1]);
	ck_assert_int_eq(waitpid(other, NULL, 0), other);
	cumoor_model_close(model);
	assert_cached(fd, false);
}

/* mincore() tells such a user that every page is cached. */
TEST_LOOP(a_user_who_may_not_write_the_file_still_knows_what_is_cached, 2)
{
	const char *log = capture_log();
	int fd = make_shard("m.safetensors");

	if (geteuid())
		skip("only root can read a file as another user");
	skip_unless_madvise_works();
	configure("CUMOOR_IO", "threads");
	configure("CUMOOR_IO_THREADS", "1");
	start();
	if (_i)
		read_tensor(fd);
	OK(fchmod(fd, 0644) | unlink("m.safetensors"));
	read_faults.refuse_direct = _i;
	OK(seteuid(65534));
	read_tensor(fd);
	OK(seteuid(0));
	ck_assert(!strstr(log, "O_DIRECT"));
	assert_cached(fd, _i);
}

/* Judging it looks for each of the thirty shards. */
TEST(a_file_that_is_read_bit_by_bit_is_not_judged_each_time)
{
	int fd = make_shard("m-1-of-30.safetensors");
	unsigned int fewest = UINT_MAX;
	void *block;

	start();
	block = alloc(SHARD, NULL);
	for (size_t at = 0; at < SHARD; at += SHARD / 4) {
		uncache(fd);
		file_calls.calls = 0;
		OK(cumoor_read(dev, block, SHARD / 4, fd, at, NULL));
		if (file_calls.calls < fewest)
			fewest = file_calls.calls;
	}
	ck_assert_uint_lt(fewest, 30);
}

/* All of its shards are the same file. */
TEST_LOOP(a_long_series_is_judged_by_a_sample, 2)
{
	int fd = make_shard("m-1-of-500.safetensors");
	struct cumoor_model *model;
	char name[64];

	for (int i = 2; i <= 500; i++) {
		snprintf(name, sizeof(name), "m-%d-of-500.safetensors", i);
		OK(link("m-1-of-500.safetensors", name));
	}
	fake_available_memory(2 * SHARD * (_i ? 550 : 450));
	start();
	file_calls.calls = 0;
	model = open_model("m-1-of-500.safetensors");
	ck_assert_uint_lt(file_calls.calls, 100);
	load_first(model);
	assert_cached(fd, _i);
}

static struct cumoor_model *inherited;

static void load_inherited(void)
{
	start();
	load_first(inherited);
	cumoor_model_close(inherited);
}

/* The first child sees its parent's mark, and leaves it there for the second. */
TEST(ranks_that_are_forked_with_the_model_open_share_it)
{
	int fd = make_shard("m.safetensors");

	fake_available_memory(SHARD);
	inherited = open_model("m.safetensors");
	for (int rank = 0; rank < 2; rank++) {
		uncache(fd);
		OK(run_in_child(load_inherited));
		assert_cached(fd, true);
	}
}
