// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "rig/files.h"
#include "rig/kernel.h"
#include "rig/spy.h"

#define SIZE (6 * MIB + 123)

static const char *const engines[][2] = {
	{ "auto", "auto" },
	{ "auto", "always" },
	{ "threads", "always" },
	{ "auto", "never" },
};

/* The same bytes in device, pinned and pageable memory. */
static char *memories[3], *bytes;
static char *expected;
static int fd;

static void make_file(void)
{
	expected = (char *)random_bytes(SIZE, 1);
	fd = open_data(expected, SIZE);
}

static void make_memories(void)
{
	start();
	bytes = memories[2] = (char *)random_bytes(SIZE, 2);
	memories[0] = alloc(SIZE, NULL);
	OK(cumoor_copy(dev, memories[0], bytes, SIZE, NULL));
	OK(cumoor_pinned_alloc(0, SIZE, (void **)&memories[1]));
	memcpy(memories[1], bytes, SIZE);
}

static void prepare(int engine)
{
	configure("CUMOOR_IO", engines[engine][0]);
	configure("CUMOOR_DIRECT", engines[engine][1]);
	make_file();
	make_memories();
}

/* A size that is no multiple of the block size must not lose its tail. */
static void write_many_ranges(int to, const char *memory)
{
	static const size_t ranges[][3] = {
		{ 4095, 0, 2 },		 { 777, 777, 256 * KIB + 1 },
		{ 4096, 8192, 4 * MIB }, { 12345, 1, 5 * MIB },
		{ SIZE - 1, 7, 1 },	 { SIZE - MIB, 123, MIB },
		{ 1, 0, SIZE - 1 },	 { 0, 0, SIZE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		OK(cumoor_write(dev, memory + ranges[i][1], ranges[i][2], to, ranges[i][0], NULL));
		memcpy(expected + ranges[i][0], bytes + ranges[i][1], ranges[i][2]);
		assert_file_is(fd, expected, SIZE);
	}
}

TEST_LOOP(a_write_changes_its_range_and_no_more, 3 * ARRAY_SIZE(engines))
{
	configure("CUMOOR_HOST_SEED", "1");
	prepare(_i / 3);
	write_many_ranges(fd, memories[_i % 3]);
}

TEST(a_file_grows_to_the_very_byte_and_only_edges_are_cached)
{
	struct cumoor_system_info info = { .struct_size = sizeof(info) };

	prepare(0);
	uncache(fd);
	OK(ftruncate(fd, 0));
	OK(cumoor_system_info(&info));
	write_faults.calls = 0;
	OK(cumoor_write(dev, memories[0], SIZE, fd, 0, NULL));
	ck_assert_uint_eq(cached_bytes(fd), getpagesize());
	ck_assert(info.uring_error ? write_faults.calls > 1 : write_faults.calls == 1);
	assert_file_is(fd, bytes, SIZE);
	ck_assert_uint_eq(stats().traffic[CUMOOR_DEVICE_TO_FILE].bytes, SIZE);
}

TEST(aligned_host_memory_passes_through_no_slot)
{
	configure("CUMOOR_IO", "threads");
	make_file();
	make_memories();
	OK(cumoor_write(dev, bytes, 4 * MIB, fd, 0, NULL));
	ck_assert(write_faults.buffer >= bytes && write_faults.buffer < bytes + SIZE);
	OK(cumoor_read(dev, expected, 4 * MIB, fd, 0, NULL));
	ck_assert(read_faults.buffer >= expected && read_faults.buffer < expected + SIZE);
	assert_file_is(fd, expected, SIZE);
}

TEST(host_memory_is_written_and_read_with_the_pinned_pool_full)
{
	prepare(0);
	OK(cumoor_limit_set(NULL, 0));
	OK(cumoor_write(dev, memories[1] + 1, SIZE - 1, fd, 0, NULL));
	OK(cumoor_read(dev, expected, SIZE - 1, fd, 0, NULL));
	ck_assert(!memcmp(expected, bytes + 1, SIZE - 1) && !pinned_stats().failures);
}

TEST_LOOP(segments_of_any_memory_leave_their_gaps_alone, ARRAY_SIZE(engines))
{
	struct cumoor_segment *segments = calloc(SIZE / 100, sizeof(*segments));
	struct cumoor_request *request;
	uint64_t seed = 1;
	size_t count = 0;

	spy_install();
	prepare(_i);
	for (size_t end = SIZE; end > MIB; count++) {
		size_t size = random_next(&seed) % (count % 200 ? 3000 : MIB / 2);
		size_t from = count % 400 ? random_next(&seed) % (SIZE - size) : end - size;

		end -= size;
		segments[count] =
			(struct cumoor_segment){ memories[count / 50 % 3] + from, size, end, fd };
		memcpy(expected + end, bytes + from, size);
		end -= count % 7 ? 0 : random_next(&seed) % 5;
	}
	OK(cumoor_write_async(dev, segments, count, NULL, &request));
	free(segments);
	OK(cumoor_request_wait(request, NULL));
	assert_file_is(fd, expected, SIZE);
	ck_assert_uint_gt(spy.scatter.calls, 0);
}

#define STRIPE (300 * KIB + 77)

static void write_every_other_stripe(size_t first)
{
	int own = open("data-0", O_WRONLY);

	make_memories();
	for (size_t at = first * STRIPE; at < SIZE; at += 2 * STRIPE)
		OK(cumoor_write(dev, memories[0] + at, SIZE - at < STRIPE ? SIZE - at : STRIPE, own,
				at, NULL));
}

/* In turn 1 they extend the file. */
TEST_LOOP(two_processes_write_adjacent_unaligned_ranges, 2)
{
	pid_t child;
	int status;

	make_file();
	if (_i)
		OK(ftruncate(fd, 0));
	child = fork();
	write_every_other_stripe(!child);
	if (!child)
		exit(0);
	ck_assert(waitpid(child, &status, 0) == child && !status);
	assert_file_is(fd, bytes, SIZE);
	uncache(fd);
	assert_file_is(fd, bytes, SIZE);
}

static bool pretend_nfs;

int fstatfs64(int fildes, struct statfs64 *buf)
{
	int result = (int)syscall(SYS_fstatfs, fildes, buf);

	if (pretend_nfs)
		buf->f_type = NFS_SUPER_MAGIC;
	return result;
}

/* Sectors are the least that a disk takes directly, where NFS takes bytes. */
TEST_LOOP(on_nfs_no_part_of_a_write_is_cached, ARRAY_SIZE(engines))
{
	static const size_t ranges[][2] = { { 512, 1024 },
					    { 4608, 100 * KIB },
					    { MIB + 512, MIB } };
	int direct;

	prepare(_i);
	direct = open("data-0", O_WRONLY | O_DIRECT);
	if (direct < 0 || pwrite(direct, expected, 512, 0) != 512)
		skip("TMPDIR has no O_DIRECT for sectors of 512 bytes");
	uncache(fd);
	pretend_nfs = true;
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		OK(cumoor_write(dev, memories[i], ranges[i][1], fd, ranges[i][0], NULL));
		memcpy(expected + ranges[i][0], bytes, ranges[i][1]);
	}
	ck_assert_uint_eq(cached_bytes(fd), 0);
	assert_file_is(fd, expected, SIZE);
}

TEST(a_write_follows_the_streams_work_and_holds_its_block)
{
	struct cumoor_request *request;
	struct gate *gate;

	prepare(0);
	kernels_load();
	OK(cumoor_write(dev, memories[0], SIZE, fd, 0, NULL));
	gate = gate_close(NULL);
	OK(PLATFORM(fill, memories[0], 7, SIZE, NULL));
	OK(cumoor_write_async(dev, &(struct cumoor_segment){ memories[0], SIZE, 0, fd }, 1, NULL,
			      &request));
	release(memories[0], NULL);
	ck_assert_uint_ge(stats().pending_bytes, SIZE);
	FAILS(-EINPROGRESS, "", cumoor_request_poll(request, NULL));
	gate_open(gate);
	OK(cumoor_request_wait(request, NULL));
	assert_file_is(fd, memset(expected, 7, SIZE), SIZE);
}

TEST(the_descriptor_may_be_direct_and_is_left_as_it_was)
{
	int direct, flags, descriptors;

	prepare(2);
	direct = open("data-0", O_WRONLY | O_DIRECT);
	if (direct < 0)
		skip("TMPDIR has no O_DIRECT");
	flags = fcntl(direct, F_GETFL);
	lseek(direct, 99, SEEK_SET);
	write_many_ranges(direct, memories[0]);
	descriptors = count_descriptors();
	write_many_ranges(direct, bytes);
	ck_assert(fcntl(direct, F_GETFL) == flags && lseek(direct, 0, SEEK_CUR) == 99);
	ck_assert_int_eq(count_descriptors(), descriptors);
}

/* io_uring is refused, or O_DIRECT is, or the memlock limit is 64 KiB. */
TEST_LOOP(a_refusal_is_only_slower, 3)
{
	const char *log = capture_log();

	prepare(_i == 1 ? 2 : 1);
	if (_i == 0)
		refuse_system_call(SYS_io_uring_setup, EPERM);
	write_faults.refuse_direct = _i == 1;
	if (_i == 2) {
		OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 64 * KIB }));
		if (!geteuid())
			OK(seteuid(65534)); /* root is exempt */
	}
	write_many_ranges(fd, memories[0]);
	OK(seteuid(getuid()));
	ck_assert(_i == 2 || strstr(log, _i ? "O_DIRECT is not possible" : "io_uring is refused"));
}

TEST_LOOP(short_and_interrupted_writes_are_resumed, 2)
{
	prepare(2 + _i);
	write_faults.stutter = true;
	OK(cumoor_write(dev, memories[0], 2 * MIB, fd, 5, NULL));
	OK(cumoor_write(dev, memories[0], 100 * KIB, fd, SIZE - 100 * KIB, NULL));
	memcpy(expected + 5, bytes, 2 * MIB);
	memcpy(expected + SIZE - 100 * KIB, bytes, 100 * KIB);
	assert_file_is(fd, expected, SIZE);
}

/* The slots must be freed after a failure, but not while the kernel is still using them. */
TEST_LOOP(a_failure_in_mid_write_leaks_nothing_and_a_retry_works, 3)
{
	spy_install();
	configure("CUMOOR_POISON", "on");
	prepare(_i ? 0 : 2);
	OK(cumoor_pinned_free(memories[1]));
	spy.copy.fail_in = _i == 1 ? 3 : 0;
	write_faults.bad_offset = _i == 0 ? 5 * MIB : _i == 2;
	FAILS(-EIO, _i == 1 ? "copy failed" : "data-0: cannot write at byte",
	      cumoor_write(dev, memories[0], SIZE - 1, fd, 1, NULL));
	OK(cumoor_trim(NULL, 0));
	ck_assert(!pinned_stats().reserved_bytes && !spy.registrations);
	write_faults.bad_offset = 0;
	OK(cumoor_write(dev, memories[0], SIZE, fd, 0, NULL));
	assert_file_is(fd, bytes, SIZE);
}

TEST(bad_writes_are_refused)
{
	struct cumoor_segment overlapping[2];
	struct cumoor_request *request;
	int full = open("/dev/full", O_WRONLY);

	prepare(0);
	OK(cumoor_write(dev, NULL, 0, -1, 0, NULL));
	FAILS(-EBADF, "for writing",
	      cumoor_write(dev, bytes, 1, open("data-0", O_RDONLY), 0, NULL));
	FAILS(-EINVAL, "O_APPEND",
	      cumoor_write(dev, bytes, 1, open("data-0", O_WRONLY | O_APPEND), 0, NULL));
	FAILS(-EINVAL, "NULL", cumoor_write(dev, NULL, 1, fd, 0, NULL));
	FAILS(-EINVAL, "past their block", cumoor_write(dev, memories[0], 2 * SIZE, fd, 0, NULL));
	FAILS(-ENOSPC, "/dev/full", cumoor_write(dev, memories[0], SIZE, full, 0, NULL));
	overlapping[0] = (struct cumoor_segment){ bytes, 10, 9, fd };
	overlapping[1] = (struct cumoor_segment){ bytes, 10, 0, fd };
	FAILS(-EINVAL, "both write byte 9",
	      cumoor_write_async(dev, overlapping, 2, NULL, &request));
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB, MIB }));
	FAILS(-EFBIG, "ulimit -f", cumoor_write(dev, bytes, 2, fd, MIB - 1, NULL));
	assert_file_is(fd, expected, SIZE);
}
