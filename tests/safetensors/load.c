// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/stat.h>

#include "rig/files.h"
#include "rig/kernel.h"
#include "rig/spy.h"

static struct cumoor_model *model;
static unsigned char *data;
static uint64_t data_start;
static struct cumoor_part *parts;
static size_t count;

static void open_model(const char *header, size_t size)
{
	data = random_bytes(size, 1);
	data_start = 8 + strlen(header);
	write_safetensors("m.safetensors", header, data, size);
	OK(cumoor_model_open("m.safetensors", &model));
	count = cumoor_model_count(model);
	parts = calloc(count, sizeof(*parts));
	for (size_t i = 0; i < count; i++)
		parts[i].tensor = cumoor_model_tensor(model, i);
}

/* The data starts at an odd offset in the file. */
static void open_tensors(size_t tensors, size_t (*size_of)(size_t index))
{
	char *header = malloc(tensors * 100 + 8), *end = stpcpy(header, "{'__metadata__':null");
	size_t at = 0;

	for (size_t i = 0; i < tensors; at += size_of(i++))
		end += snprintf(end, 80,
				",'t%zu':{'dtype':'U8','shape':[%zu],'data_offsets':[%zu,%zu]}", i,
				size_of(i), at, at + size_of(i));
	stpcpy(end, (end - header) % 2 ? " }" : "}");
	open_model(header, at);
	ck_assert(data_start % 2);
	free(header);
}

static size_t mixed_size(size_t index)
{
	static const size_t sizes[] = { 5 * MIB + 3, 1, 0, 70 * KIB, 256, 9 * MIB, 3, MIB };

	return sizes[index % ARRAY_SIZE(sizes)];
}

static size_t tiny_size(size_t index)
{
	return 1 + index % 200;
}

static const unsigned char *bytes_of(const struct cumoor_tensor *tensor)
{
	return data + (tensor->offset - data_start);
}

static void assert_loaded(const struct cumoor_part *part, cumoor_stream s)
{
	ck_assert(part->bytes == part->tensor->bytes && !part->ptr == !part->bytes);
	assert_holds(part->ptr, bytes_of(part->tensor), part->bytes, s);
}

static void assert_nothing_allocated(void)
{
	ck_assert(!stats().used_bytes && !pinned_stats().used_bytes);
	for (size_t i = 0; i < count; i++)
		ck_assert_ptr_null(parts[i].ptr);
}

static bool watch(uint64_t done, uint64_t total, void *last)
{
	ck_assert(done >= *(uint64_t *)last && done <= total);
	*(uint64_t *)last = done;
	return true;
}

TEST_LOOP(each_tensor_gets_an_aligned_block_of_its_own, 2)
{
	uint64_t last = 0;
	cumoor_stream s;

	configure("CUMOOR_HOST_SEED", "1");
	configure("CUMOOR_DIRECT", _i ? "always" : "auto");
	open_tensors(16, mixed_size);
	start();
	s = new_stream(false);
	OK(cumoor_load(dev, parts, count, watch, &last, s));
	ck_assert_uint_eq(last, 2 * (15 * MIB + 70 * KIB + 263));
	for (size_t i = count; i--;) {
		ck_assert_uint_eq((uintptr_t)parts[i].ptr % 256, 0);
		assert_loaded(&parts[i], s);
		release(parts[i].ptr, s);
	}
	ck_assert_uint_eq(stats().used_bytes, 0);
}

TEST(some_tensors_load_into_the_callers_memory)
{
	struct cumoor_part some[3];
	char *theirs;

	open_tensors(8, mixed_size);
	start();
	OK(PLATFORM(region_alloc, 16 * MIB, (void **)&theirs));
	some[0] = (struct cumoor_part){ parts[5].tensor, .ptr = theirs + 1 };
	some[1] = (struct cumoor_part){ parts[0].tensor, .ptr = theirs + 10 * MIB };
	some[2] = parts[5];
	OK(cumoor_load(dev, some, 3, NULL, NULL, NULL));
	for (int i = 0; i < 3; i++)
		assert_loaded(&some[i], NULL);
	ck_assert_uint_eq(stats().blocks, 1);
	some[0].ptr = alloc(MIB, NULL);
	FAILS(-EINVAL, "past their block", cumoor_load(dev, some, 1, NULL, NULL, NULL));
}

TEST(a_load_waits_for_the_last_users_of_its_blocks)
{
	cumoor_stream s, busy;
	void *block;

	open_tensors(1, mixed_size);
	start_with_limit("6M");
	s = new_stream(true);
	busy = new_stream(true);
	block = alloc(6 * MIB, busy);
	paint(block, 6 * MIB, 1, busy);
	delay(300000, busy);
	inspect(block, 6 * MIB, 1, busy);
	release(block, busy);
	OK(cumoor_load(dev, parts, count, NULL, NULL, s));
	assert_intact(busy);
	assert_loaded(parts, s);
}

static void check_shard(const struct cumoor_tensor *tensor, unsigned int dim, unsigned int rank,
			uint64_t *next)
{
	size_t rows = dim ? tensor->shape[0] : 1, row = tensor->bytes / rows;
	size_t step = row / tensor->shape[dim];
	struct cumoor_part part = { .tensor = tensor };
	unsigned char *expected = malloc(tensor->bytes);

	OK(cumoor_part_shard(&part, dim, rank, 3));
	ck_assert(part.start == *next && part.bytes == rows * part.count * step);
	ck_assert(part.count == (tensor->shape[dim] + 2 - rank) / 3);
	*next += part.count;
	OK(cumoor_load(dev, &part, 1, NULL, NULL, NULL));
	for (size_t i = 0; i < rows; i++)
		memcpy(expected + i * part.count * step,
		       bytes_of(tensor) + i * row + part.start * step, part.count * step);
	assert_holds(part.ptr, expected, part.bytes, NULL);
	free(expected);
}

/* Rows that are narrow, far apart, and longer than a slot; and fewer of them than ranks. */
TEST_LOOP(each_rank_gets_its_slice, 2)
{
	configure("CUMOOR_DIRECT", _i ? "always" : "auto");
	configure("CUMOOR_IO_SLOT", "256K");
	open_model("{'narrow':{'dtype':'F16','shape':[5000,7],'data_offsets':[0,70000]},"
		   "'wide':{'dtype':'F32','shape':[301,1000,5],'data_offsets':[70000,6090000]},"
		   "'long':{'dtype':'U8','shape':[2,1000001],'data_offsets':[6090000,8090002]}}",
		   8090002);
	start();
	for (size_t i = 0; i < 2 * count; i++) {
		uint64_t next = 0;

		for (unsigned int rank = 0; rank < 3; rank++)
			check_shard(parts[i / 2].tensor, i % 2, rank, &next);
		ck_assert_uint_eq(next, parts[i / 2].tensor->shape[i % 2]);
	}
}

TEST(impossible_slices_are_refused)
{
	open_model("{'w':{'dtype':'F4','shape':[4,6],'data_offsets':[0,12]}}", 12);
	start();
	FAILS(-EINVAL, "has 2 dimensions", cumoor_part_shard(parts, 2, 0, 2));
	FAILS(-EINVAL, "no rank 2", cumoor_part_shard(parts, 0, 2, 2));
	FAILS(-EINVAL, "split a byte", cumoor_part_shard(parts, 1, 0, 2));
	OK(cumoor_part_shard(parts, 1, 2, 3));
	parts->count = UINT64_MAX;
	FAILS(-EINVAL, "has 6 along dimension 1", cumoor_load(dev, parts, 1, NULL, NULL, NULL));
}

/* Some real checkpoints have 220,000 tensors. */
TEST(many_small_tensors_share_reads_and_copies)
{
	spy_install();
	open_tensors(220000, tiny_size);
	start();
	read_faults.calls = 0;
	OK(cumoor_load(dev, parts, count, NULL, NULL, NULL));
	ck_assert_uint_lt(read_faults.calls, count / 500);
	ck_assert_uint_lt(spy.copy.calls + spy.scatter.calls, count / 200);
	for (size_t i = 0; i < count; i += 211)
		assert_loaded(&parts[i], NULL);
	assert_loaded(&parts[count - 1], NULL);
}

TEST(a_model_that_is_too_large_leaves_nothing_allocated)
{
	void *other;

	open_tensors(16, mixed_size);
	start_with_limit("20M");
	FAILS(-ENOMEM, "m.safetensors: the model is too large for device 0: it needs 30.1 MiB",
	      cumoor_load(dev, parts, count, NULL, NULL, NULL));
	ck_assert_uint_eq(stats().peak_reserved_bytes, 0);

	OK(cumoor_limit_set(dev, 40 * MIB));
	other = alloc(16 * MIB, NULL);
	FAILS(-ENOMEM, "m.safetensors: tensor \"t13\": out of memory",
	      cumoor_load(dev, parts, count, NULL, NULL, NULL));
	release(other, NULL);
	assert_nothing_allocated();
}

static bool refuse(uint64_t done, uint64_t total, void *unused)
{
	return false;
}

TEST(a_cancelled_or_truncated_load_leaves_nothing_allocated)
{
	open_tensors(16, mixed_size);
	start();
	FAILS(-ECANCELED, "cancelled", cumoor_load(dev, parts, count, refuse, NULL, NULL));
	assert_nothing_allocated();
	OK(truncate("m.safetensors", 20 * MIB));
	FAILS(-ENODATA, "m.safetensors", cumoor_load(dev, parts, count, NULL, NULL, NULL));
	assert_nothing_allocated();
}

/* In place and with other bytes, as `dd conv=notrunc` does. `cp -p` then sets the time too. */
static void rewrite(bool keep_time)
{
	int fd = open("m.safetensors", O_WRONLY);
	struct stat st;
	void *other;

	OK(fstat(fd, &st));
	other = random_bytes(st.st_size - data_start, 2);
	ck_assert_int_gt(pwrite(fd, other, st.st_size - data_start, (off_t)data_start), 0);
	if (keep_time)
		OK(futimens(fd, (struct timespec[]){ st.st_atim, st.st_mtim }));
	close(fd);
}

TEST_LOOP(a_file_rewritten_since_it_was_opened_is_not_loaded, 2)
{
	open_tensors(100, tiny_size);
	start();
	OK(cumoor_tensor_check_stale(parts->tensor));
	rewrite(_i);
	FAILS(-ESTALE, "m.safetensors", cumoor_tensor_check_stale(parts->tensor));
	FAILS(-EINVAL, "NULL", cumoor_tensor_check_stale(NULL));
	FAILS(-ESTALE, "m.safetensors: the file was rewritten",
	      cumoor_load(dev, parts, count, NULL, NULL, NULL));
	assert_nothing_allocated();
	ck_assert_uint_eq(stats().allocations, 0);
}

static bool rewrite_once(uint64_t done, uint64_t total, void *rewritten)
{
	if (!*(bool *)rewritten)
		rewrite(false);
	*(bool *)rewritten = true;
	return true;
}

TEST(a_file_rewritten_during_the_load_leaves_nothing_allocated)
{
	open_tensors(16, mixed_size);
	start();
	FAILS(-ESTALE, "m.safetensors: the file was rewritten",
	      cumoor_load(dev, parts, count, rewrite_once, &(bool){ false }, NULL));
	assert_nothing_allocated();
}

TEST(an_open_file_may_be_renamed_replaced_or_given_another_mode)
{
	open_tensors(100, tiny_size);
	start();
	OK(chmod("m.safetensors", 0400) || link("m.safetensors", "link") ||
	   rename("link", "moved"));
	write_text("new", "other bytes");
	OK(rename("new", "m.safetensors") || unlink("moved"));
	OK(cumoor_load(dev, parts, count, NULL, NULL, NULL));
	for (size_t i = 0; i < count; i++)
		assert_loaded(&parts[i], NULL);
}

TEST(a_load_is_right_or_leaves_nothing_when_calls_fail_at_random)
{
	int failures = 0;

	use_host();
	configure("CUMOOR_HOST_SEED", "3");
	configure("CUMOOR_HOST_FAIL", "25");
	open_tensors(8, mixed_size);
	start();
	for (int successes = 0; successes < 5;) {
		int err = cumoor_load(dev, parts, count, NULL, NULL, NULL);
		unsigned char *back = malloc(9 * MIB);

		if (err)
			FAILS(-EIO, "CUMOOR_HOST_FAIL", err);
		failures += err != 0;
		successes += !err;
		for (size_t i = 0; !err && i < count; i++) {
			while (cumoor_copy(dev, back, parts[i].ptr, parts[i].bytes, NULL))
				;
			ck_assert(!memcmp(back, bytes_of(parts[i].tensor), parts[i].bytes));
			release(parts[i].ptr, NULL);
			parts[i].ptr = NULL;
		}
		assert_nothing_allocated();
		OK(cumoor_trim(dev, 0));
		free(back);
	}
	ck_assert_int_gt(failures, 0);
}
