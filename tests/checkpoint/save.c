// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "checkpoint/checkpoint.h"
#include "rig/heap.h"
#include "rig/spy.h"

/* Turns 2 and 3 are sharded, and the odd ones have no device. */
TEST_LOOP(what_is_saved_can_be_opened, 4)
{
	const struct checkpoint *checkpoint;

	spy_install();
	configure("CUMOOR_HOST_SEED", "1");
	if (_i % 2 == 0)
		start();
	checkpoint = checkpoint_new(1, MIB);
	OK(cumoor_save(dev, _i < 2 ? "m" : "a/b/m", checkpoint->entries, TENSORS,
		       _i < 2 ? NULL : OPTIONS(.shard_bytes = 5 * MIB / 2), NULL));
	ck_assert_uint_eq(version_at(_i < 2 ? "m" : "a/b/m"), 1);
	ck_assert_uint_eq(count_files("a/b/m/model-0000[123]-of-00003.cumoor-*.safetensors"),
			  _i < 2 ? 0 : 3);
	ck_assert_uint_eq(count_files("{.,a/b/m}/.cumoor*"), 0);
	ck_assert(dev ? pinned_stats().blocks == 1
		      : !spy.stream_create.calls && !spy.host_register.calls);
}

TEST(a_file_is_exactly_this)
{
	static const char expected[] =
		"\x88\x01\0\0\0\0\0\0"
		"{\"__metadata__\":{\"cumoor.checksums\":\t \t\t  \t \"e9126cc8f427419a xxh3 "
		"ac7eec3fe940323d 1048576 "
		"2029cb776d8b145322775e3bd96f68bfe6c632b61e964e1f\"\t \t\t  \t ,"
		"\"key\":\"\\u000a\xc3\xa9\"},"
		"\"scalar\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]},"
		"\"none\":{\"dtype\":\"F16\",\"shape\":[2,0],\"data_offsets\":[4,4]},"
		"\"\\u0022\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[4,6]},"
		"\"\":{\"dtype\":\"F4\",\"shape\":[2],\"data_offsets\":[6,7]}} "
		"defgbca";
	static const uint64_t shape[] = { 2, 0 };
	const struct cumoor_entry entries[] = {
		{ "", "F4", shape, 1, "a" },
		{ "\"", "U8", shape, 1, "bc" },
		{ "none", "F16", shape, 2, NULL },
		{ "scalar", "F32", NULL, 0, "defg" },
	};

	enter_scratch();
	OK(cumoor_save(NULL, "m", entries, ARRAY_SIZE(entries),
		       OPTIONS(.metadata = (const char *[]){ "key", "\n\xc3\xa9", NULL }), NULL));
	assert_file_is(open("m", O_RDONLY), expected, sizeof(expected) - 1);
}

TEST_LOOP(nothing_at_all_can_be_saved, 2)
{
	struct cumoor_model *model;

	enter_scratch();
	OK(cumoor_save(NULL, "m", NULL, 0, _i ? SHARDED : NULL, NULL));
	OK(cumoor_model_open("m", &model));
	ck_assert_uint_eq(cumoor_model_count(model), 0);
	cumoor_model_close(model);
}

/* Turn 1 is in the background. */
TEST_LOOP(many_small_tensors_take_few_copies, 2)
{
	enum {
		COUNT = 20000,
		EACH = 101
	};
	struct cumoor_entry *entries = calloc(COUNT, sizeof(*entries));
	unsigned char *bytes = random_bytes(COUNT * EACH, 1), found[EACH];
	char(*names)[8] = calloc(COUNT, sizeof(*names)), *block;
	struct cumoor_request *request;
	struct cumoor_model *model;
	uint64_t each = EACH;

	spy_install();
	enter_scratch();
	start();
	block = alloc(COUNT * EACH, NULL);
	OK(cumoor_copy(dev, block, bytes, COUNT * EACH, NULL));
	for (size_t i = 0; i < COUNT; i++) {
		snprintf(names[i], sizeof(*names), "%zu", i);
		entries[i] = (struct cumoor_entry){ names[i], "I8", &each, 1, block + i * EACH };
	}
	OK(_i ? cumoor_save_async(dev, "m", entries, COUNT, NULL, NULL, &request)
	      : cumoor_save(dev, "m", entries, COUNT, NULL, NULL));
	free(entries);
	free(names);
	OK(_i ? cumoor_request_wait(request, NULL) : 0);
	ck_assert_uint_lt(spy.copy.calls + spy.scatter.calls + steps.calls, 200);
	OK(cumoor_model_open("m", &model));
	for (size_t i = 0; i < COUNT; i++) {
		const struct cumoor_tensor *tensor = cumoor_model_tensor(model, i);

		OK(pread(tensor->fd, found, EACH, (off_t)tensor->offset) != EACH);
		OK(memcmp(found, bytes + i * EACH, EACH));
	}
	cumoor_model_close(model);
}

TEST(tensors_may_be_on_another_device)
{
	struct cumoor_device *second = start_two_devices();
	const struct checkpoint *checkpoint = checkpoint_new(1, MIB);

	OK(cumoor_stream_wait(second, NULL, dev, NULL));
	OK(cumoor_save(second, "m", checkpoint->entries, TENSORS, NULL, NULL));
	ck_assert_uint_eq(version_at("m"), 1);
}

static long peak_kib(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_maxrss;
}

/* A save that gathered its tensors first would double the peak of host memory. */
TEST(a_save_needs_little_host_memory)
{
	struct checkpoint *checkpoint = checkpoint_new(1, 1);
	long before;
	void *block;

	if (sanitized())
		skip("a sanitizer's own memory would be measured too");
	start();
	block = alloc(64 * MIB, NULL);
	OK(PLATFORM(fill, block, 1, 64 * MIB, NULL));
	OK(cumoor_sync(dev, NULL));
	for (size_t i = 0; i < TENSORS; i++) {
		checkpoint->sizes[i] = 64 * MIB;
		checkpoint->entries[i].ptr = block;
	}
	before = peak_kib();
	OK(cumoor_save(dev, "m", checkpoint->entries, TENSORS, NULL, NULL));
	ck_assert_int_lt(peak_kib() - before, 256 * KIB);
	OK(unlink("m"));
}

static int save_one(const char *name, const char *dtype, uint64_t length, const void *ptr)
{
	const struct cumoor_entry entries[] = { { "a", "U8", NULL, 0, "" },
						{ name, dtype, &length, 1, ptr } };

	return cumoor_save(dev, "m", entries, 2, NULL, NULL);
}

TEST(bad_tensors_are_refused_and_nothing_is_lost)
{
	void *block;

	start();
	block = alloc(KIB, NULL);
	OK(save_version("m", 1, NULL));
	FAILS(-EINVAL, "cannot save m: there are two tensors called \"a\"",
	      save_one("a", "U8", 1, ""));
	FAILS(-EINVAL, "entry 1: it is not UTF-8", save_one("\xed\xa0\x80", "U8", 1, ""));
	FAILS(-EINVAL, "entry 1 has no name", save_one(NULL, "U8", 1, ""));
	FAILS(-EINVAL, "reserves", save_one("__metadata__", "U8", 1, ""));
	FAILS(-EINVAL, "\"float\" is unknown", save_one("b", "float", 1, ""));
	FAILS(-EINVAL, "NULL", save_one("b", NULL, 1, ""));
	FAILS(-EINVAL, "no whole number of bytes", save_one("b", "F6_E2M3", 3, ""));
	FAILS(-EINVAL, "overflows", save_one("b", "F64", 1ULL << 62, ""));
	FAILS(-EINVAL, "2^63", save_one("b", "U8", -1, ""));
	FAILS(-EINVAL, "NULL", save_one("b", "U8", 1, NULL));
	FAILS(-EINVAL, "past their block", save_one("b", "F32", KIB, block));
	FAILS(-EINVAL, "the device is NULL",
	      cumoor_save(NULL, "m", checkpoint_new(2, 1)->entries, TENSORS, NULL, NULL));
	ck_assert(version_at("m") == 1 && !count_files(".cumoor*"));
}

TEST(what_could_not_be_opened_again_is_refused)
{
	const size_t count = 2100000;
	const char **metadata = calloc(2 * count + 1, sizeof(*metadata));
	uint64_t *shape = calloc(count, sizeof(*shape));
	const struct cumoor_entry entry = { "a", "U8", shape, count, NULL };
	char(*keys)[8] = calloc(count, sizeof(*keys));

	if (under_tsan())
		skip("it has one thread, and millions of small steps");
	for (size_t i = 0; i < count; i++) {
		snprintf(keys[i], sizeof(*keys), "%zu", i);
		metadata[2 * i] = keys[i];
		metadata[2 * i + 1] = "";
	}
	OK(save_version("m", 1, NULL));
	FAILS(-EINVAL, "dimensions", cumoor_save(NULL, "m", &entry, 1, NULL, NULL));
	FAILS(-EINVAL, "more than 2,000,000", save_version("m", 2, OPTIONS(.metadata = metadata)));
	ck_assert_uint_eq(version_at("m"), 1);
	free(metadata);
	free(shape);
	free(keys);
}

TEST(bad_options_and_paths_are_refused)
{
	struct {
		struct cumoor_save_options known;
		uint64_t newer;
	} future = { { .struct_size = sizeof(future) }, 0 };

	OK(save_version("m", 1, &future.known));
	future.newer = 1;
	FAILS(-ENOTSUP, "needs a newer cumoor", save_version("m", 2, &future.known));
	FAILS(-EINVAL, "struct_size", save_version("m", 2, &(struct cumoor_save_options){ 0 }));
	FAILS(-EINVAL, "no value",
	      save_version("m", 2, OPTIONS(.metadata = (const char *[]){ "k", NULL })));
	FAILS(-EINVAL, "two metadata keys",
	      save_version("m", 2,
			   OPTIONS(.metadata = (const char *[]){ "k", "", "k", "", NULL })));
	FAILS(-EINVAL, "not UTF-8",
	      save_version("m", 2, OPTIONS(.metadata = (const char *[]){ "k", "\xff", NULL })));
	FAILS(-EINVAL, "no rank 2 among 2", save_version("f", 2, OPTIONS(.rank = 2, .ranks = 2)));
	FAILS(-EINVAL, "stamp", save_version("f", 2, OPTIONS(.ranks = 2)));
	FAILS(-EINVAL, "stamp", save_version("f", 2, OPTIONS(.ranks = 2, .stamp = "../x")));
	FAILS(-ENOENT, "empty", save_version("", 2, SHARDED));
	FAILS(-ENOENT, "cannot find the folder", save_version("missing/m", 2, NULL));
	FAILS(-EISDIR, "shard_bytes", save_version(".", 2, NULL));
	FAILS(-ENOTDIR, "not a folder", save_version("m", 2, SHARDED));
	OK(mkfifo("pipe", 0600));
	FAILS(-EINVAL, "not a regular file", save_version("pipe", 2, NULL));
	ck_assert(version_at("m") == 1 && count_files("{*,.cumoor*}") == 2);
}

TEST(a_capturing_stream_is_refused)
{
	const struct checkpoint *checkpoint;
	struct cumoor_request *request;
	cumoor_stream s;
	void *graph;

	start();
	checkpoint = checkpoint_new(1, KIB);
	s = new_stream(false);
	OK(PLATFORM(graph_begin, s));
	FAILS(-ENOTSUP, "captures", cumoor_save(dev, "m", checkpoint->entries, 1, NULL, s));
	FAILS(-ENOTSUP, "captures",
	      cumoor_save_async(dev, "m", checkpoint->entries, 1, NULL, s, &request));
	FAILS(-ENOTSUP, "captures", cumoor_write(dev, "", 1, open_data("", 0), 0, s));
	OK(PLATFORM(graph_end, s, &graph));
	OK(PLATFORM(graph_destroy, graph));
}

static bool note_progress(uint64_t done, uint64_t total, void *data)
{
	uint64_t *last = data;

	if (last)
		*last = done;
	return last;
}

TEST(progress_ends_at_the_total_and_can_cancel)
{
	uint64_t last = 0;

	OK(save_version("m", 1, OPTIONS(.progress = note_progress, .data = &last)));
	ck_assert_uint_eq(last, checkpoint_new(1, 1000)->bytes);
	FAILS(-ECANCELED, "cancelled", save_version("m", 2, OPTIONS(.progress = note_progress)));
	ck_assert(version_at("m") == 1 && !count_files(".cumoor*"));
}

TEST(a_folder_goes_between_one_file_and_shards)
{
	OK(save_version("f", 1, SHARDED));
	OK(save_version("f/model.safetensors", 2, NULL));
	ck_assert(version_at("f") == 2 && count_files("f/{*,.cumoor*}") == 1);
	OK(save_version("f", 3, SHARDED));
	ck_assert(version_at("f") == 3 && count_files("f/{*,.cumoor*}") == 4);
	OK(save_version("f", 4, OPTIONS(.shard_bytes = 1)));
	ck_assert(version_at("f") == 4 && count_files("f/{*,.cumoor*}") == TENSORS + 1);
}

static void *save_again_and_again(void *data)
{
	for (unsigned int i = 0; i < 15; i++)
		OK(i % 3 ? save_version("f", 2 + i, SHARDED)
			 : save_version("f/model.safetensors", 2 + i, NULL));
	return NULL;
}

TEST(processes_and_threads_may_save_to_one_place_at_once)
{
	pthread_t thread;
	pid_t child;
	int status;

	OK(save_version("f", 1, SHARDED));
	child = fork();
	OK(pthread_create(&thread, NULL, save_again_and_again, NULL));
	save_again_and_again(NULL);
	OK(pthread_join(thread, NULL));
	if (!child)
		exit(0);
	ck_assert(waitpid(child, &status, 0) == child && !status);
	ck_assert(version_at("f") == 16 && count_files("f/{*,.cumoor*}") == 4);
}

TEST(ranks_take_effect_only_with_the_commit_even_under_an_old_stamp)
{
	struct cumoor_model *model;

	start();
	for (unsigned int version = 1; version <= 2; version++) {
		const struct checkpoint *checkpoint = checkpoint_new(version, 200 * KIB);

		OK(save_as_rank("f", checkpoint, 0, "step 1"));
		FAILS(-ENOENT, "rank 1 has not saved", cumoor_save_commit("f", "step 1", 2));
		OK(save_as_rank("f", checkpoint, 1, "step 1"));
		FAILS(-ENOENT, "none of 3", cumoor_save_commit("f", "step 1", 3));
		ck_assert(version == 1 ? cumoor_model_open("f", &model) : version_at("f") == 1);
		OK(cumoor_save_commit("f", "step 1", 2));
		FAILS(-ENOENT, "committed already", cumoor_save_commit("f", "step 1", 2));
		ck_assert(version_at("f") == version && count_files("f/{*,.cumoor*}") == 3);
	}
}

TEST(a_rank_may_have_many_shards_or_no_tensors)
{
	OK(save_version("f", 1, OPTIONS(.shard_bytes = 2500, .rank = 1, .ranks = 2, .stamp = "s")));
	OK(cumoor_save(NULL, "f", NULL, 0, OPTIONS(.ranks = 2, .stamp = "s"), NULL));
	OK(cumoor_save_commit("f", "s", 2));
	ck_assert(version_at("f") == 1 && count_files("f/{*,.cumoor*}") == 4);
}

TEST(a_commit_refuses_duplicates_and_mixed_attempts)
{
	const struct checkpoint *checkpoint = checkpoint_new(2, KIB);

	OK(save_version("f", 1, SHARDED));
	OK(save_as_rank("f", checkpoint, 0, "s"));
	OK(save_version("f", 2, OPTIONS(.rank = 1, .ranks = 2, .stamp = "s")));
	FAILS(-EINVAL, "ranks 0 and 1 both saved a tensor \"0\"", cumoor_save_commit("f", "s", 2));

	/* An attempt that fails still withdraws the one before it. */
	FAILS(-ECANCELED, "",
	      save_version(
		      "f", 3,
		      OPTIONS(.rank = 1, .ranks = 2, .stamp = "s", .progress = note_progress)));
	FAILS(-ENOENT, "rank 1 has not saved", cumoor_save_commit("f", "s", 2));

	setenv("SLURM_JOB_ID", "7", 1);
	setenv("RANK", "0", 1);
	setenv("LOCAL_RANK", "0", 1);
	setenv("WORLD_SIZE", "2", 1);
	OK(save_as_rank("f", checkpoint, 0, "s"));
	setenv("SLURM_RESTART_COUNT", "1", 1);
	OK(save_as_rank("f", checkpoint, 1, "s"));
	FAILS(-ESTALE, "job 7, restart 1", cumoor_save_commit("f", "s", 2));
	ck_assert_uint_eq(version_at("f"), 1);
	OK(save_as_rank("f", checkpoint, 0, "s"));
	OK(cumoor_save_commit("f", "s", 2));
	ck_assert_uint_eq(version_at("f"), 2);
}

TEST(a_commit_drops_older_stamps_and_keeps_newer_ones)
{
	const struct checkpoint *first = checkpoint_new(1, KIB), *second = checkpoint_new(2, KIB);

	OK(save_as_rank("f", first, 0, "abandoned"));
	usleep(20000); /* file times are coarse */
	OK(save_as_rank("f", first, 0, "1"));
	OK(save_as_rank("f", second, 0, "2"));
	OK(save_as_rank("f", first, 1, "1"));
	OK(cumoor_save_commit("f", "1", 2));
	OK(save_as_rank("f", second, 1, "2"));
	OK(cumoor_save_commit("f", "2", 2));
	ck_assert(version_at("f") == 2 && !count_files("f/.cumoor*"));
}
