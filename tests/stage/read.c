// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "rig/files.h"
#include "rig/spy.h"

#define FILE_SIZE (11 * MIB + 123)

static const char *const engines[][2] = {
	{ "auto", "auto" },
	{ "auto", "always" },
	{ "threads", "always" },
	{ "auto", "never" },
};

static unsigned char *bytes;
static int fd;

static void make_file(void)
{
	bytes = random_bytes(FILE_SIZE, 1);
	fd = open_data(bytes, FILE_SIZE);
}

/* Between two guards, which must stay as they were. */
static void read_and_check(int from, uint64_t offset, size_t size)
{
	unsigned char *expected = memset(malloc(size + 6), 0xee, size + 6);
	char *block = alloc(size + 6, NULL);

	OK(PLATFORM(fill, block, 0xee, size + 6, NULL));
	OK(cumoor_read(dev, block + 3, size, from, offset, NULL));
	memcpy(expected + 3, bytes + offset, size);
	assert_holds(block, expected, size + 6, NULL);
	release(block, NULL);
	free(expected);
}

/* A size that is no multiple of the block size must not lose its tail. */
static void read_many_ranges(int from)
{
	static const size_t ranges[][2] = {
		{ 0, FILE_SIZE },     { 1, FILE_SIZE - 1 },	{ 4095, 2 },
		{ FILE_SIZE - 1, 1 }, { 4096, 4 * MIB },	{ 777, 256 * KIB + 1 },
		{ 12345, 9 * MIB },   { FILE_SIZE - MIB, MIB },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		read_and_check(from, ranges[i][0], ranges[i][1]);
}

TEST_LOOP(any_range_arrives_whole, 2 * ARRAY_SIZE(engines))
{
	configure("CUMOOR_IO", engines[_i / 2][0]);
	configure("CUMOOR_DIRECT", engines[_i / 2][1]);
	configure("CUMOOR_HOST_SEED", "1");
	make_file();
	if (_i % 2)
		uncache(fd);
	start();
	read_many_ranges(fd);
}

TEST(an_uncached_file_that_is_too_large_bypasses_the_cache_through_the_ring)
{
	struct cumoor_system_info info = { .struct_size = sizeof(info) };

	configure("CUMOOR_PLACES", "off"); /* or the program's symbols would be read too */
	fake_available_memory(FILE_SIZE);
	make_file();
	uncache(fd);
	start();
	OK(cumoor_system_info(&info));
	read_faults.calls = 0;
	read_and_check(fd, 0, FILE_SIZE);
	ck_assert_uint_eq(cached_bytes(fd), 0);
	ck_assert(info.uring_error ? read_faults.calls : !read_faults.calls);
}

TEST(a_cached_file_is_not_read_from_the_disk)
{
	const char *log = capture_log();

	configure("CUMOOR_IO", "threads");
	make_file();
	start();
	read_faults.refuse_direct = true;
	read_and_check(fd, 0, FILE_SIZE);
	ck_assert(!strstr(log, "O_DIRECT"));
}

TEST(the_descriptor_is_left_as_it_was)
{
	struct flock lock = { .l_type = F_WRLCK }, probe = lock;
	int flags, descriptors;

	configure("CUMOOR_DIRECT", "always");
	configure("CUMOOR_IO", "threads");
	capture_log();
	make_file();
	start();
	read_and_check(fd, 0, FILE_SIZE);
	flags = fcntl(fd, F_GETFL);
	lseek(fd, 99, SEEK_SET);
	descriptors = count_descriptors();
	read_and_check(fd, 0, FILE_SIZE);
	OK(fcntl(fd, F_SETLK, &lock));
	read_and_check(fd, 0, FILE_SIZE);
	ck_assert(fcntl(fd, F_GETFL) == flags && lseek(fd, 0, SEEK_CUR) == 99);
	ck_assert_int_eq(count_descriptors(), descriptors);
	ck_assert(!fcntl(fd, F_OFD_GETLK, &probe) && probe.l_type == F_WRLCK);
}

TEST(the_callers_descriptor_may_be_direct)
{
	int direct;

	make_file();
	direct = open("data-0", O_RDONLY | O_DIRECT);
	if (direct < 0)
		skip("TMPDIR has no O_DIRECT");
	start();
	read_many_ranges(direct);
}

/* A sandbox refuses io_uring with EPERM or ENOSYS, at set-up or only on entry. */
TEST_LOOP(without_io_uring_the_workers_use_pread, 3)
{
	struct cumoor_system_info info = { .struct_size = sizeof(info) };
	const char *log = capture_log();

	configure("CUMOOR_DIRECT", "always");
	make_file();
	refuse_system_call(_i == 2 ? SYS_io_uring_enter : SYS_io_uring_setup, _i ? EPERM : ENOSYS);
	start();
	OK(cumoor_system_info(&info));
	ck_assert_str_eq(info.io, "threads");
	read_many_ranges(fd);
	ck_assert(strstr(log, "io_uring is refused") && !strchr(strstr(log, "io_uring"), '\n')[1]);
}

TEST(a_ring_that_is_refused_later_falls_back_too)
{
	configure("CUMOOR_DIRECT", "always");
	capture_log();
	make_file();
	start();
	read_and_check(fd, 0, FILE_SIZE);
	refuse_system_call(SYS_io_uring_enter, EPERM);
	read_many_ranges(fd);
}

TEST(insisting_on_a_refused_io_uring_is_an_error)
{
	configure("CUMOOR_IO", "uring");
	make_file();
	refuse_system_call(SYS_io_uring_setup, EPERM);
	start();
	FAILS(-EPERM, "CUMOOR_IO", cumoor_read(dev, alloc(MIB, NULL), MIB, fd, 0, NULL));
}

/* Some file systems refuse O_DIRECT with EINVAL. */
TEST(without_o_direct_reads_go_through_the_cache)
{
	const char *log = capture_log();

	configure("CUMOOR_DIRECT", "always");
	configure("CUMOOR_IO", "threads");
	make_file();
	start();
	read_faults.refuse_direct = true;
	read_many_ranges(fd);
	ck_assert(strstr(log, "O_DIRECT is not possible"));
}

/* In many containers the memlock limit is 64 KiB, and io_uring counts against it. */
TEST(a_tiny_memlock_limit_does_no_harm)
{
	configure("CUMOOR_DIRECT", "always");
	configure("CUMOOR_IO_THREADS", "8");
	capture_log();
	make_file();
	start();
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 64 * KIB }));
	if (!geteuid())
		OK(seteuid(65534)); /* root is exempt */
	read_many_ranges(fd);
	OK(seteuid(getuid()));
}

TEST_LOOP(short_and_interrupted_reads_are_resumed, 2)
{
	configure("CUMOOR_IO", "threads");
	configure("CUMOOR_DIRECT", _i ? "always" : "never");
	make_file();
	start();
	read_faults.stutter = true;
	read_and_check(fd, 5, 3 * MIB);
	read_and_check(fd, FILE_SIZE - 100 * KIB, 100 * KIB);
}

/* The slots must be freed after a failure, but not while the kernel is still using them. */
TEST_LOOP(a_failure_in_mid_read_leaks_nothing_and_a_retry_works, 2)
{
	void *block;

	spy_install();
	configure("CUMOOR_DIRECT", _i ? "always" : "never");
	configure("CUMOOR_IO_MAP", "off"); /* the bad offset is pread()'s */
	configure("CUMOOR_POISON", "on");
	make_file();
	start();
	block = alloc(FILE_SIZE, NULL);
	if (_i)
		spy.copy.fail_in = 2;
	else
		read_faults.bad_offset = 10 * MIB;
	FAILS(-EIO, _i ? "copy failed" : "data-0: cannot read at byte",
	      cumoor_read(dev, block, FILE_SIZE, fd, 0, NULL));
	OK(cumoor_trim(NULL, 0));
	ck_assert(!pinned_stats().reserved_bytes && !spy.registrations);
	read_faults.bad_offset = 0;
	read_and_check(fd, 0, FILE_SIZE);
}

TEST(bad_reads_are_refused)
{
	int pipe_ends[2];
	char *block;

	make_file();
	start();
	block = alloc(MIB, NULL);
	OK(pipe(pipe_ends));
	OK(cumoor_read(dev, NULL, 0, -1, 0, NULL));
	FAILS(-ENODATA, "data-0: the read ends at byte 11,534,460 but the file has 11,534,459",
	      cumoor_read(dev, block, 2, fd, FILE_SIZE - 1, NULL));
	FAILS(-EINVAL, "beyond any file", cumoor_read(dev, block, 2, fd, UINT64_MAX, NULL));
	FAILS(-EBADF, "not open", cumoor_read(dev, block, 1, 999, 0, NULL));
	FAILS(-EBADF, "for reading", cumoor_read(dev, block, 1, open("data-0", O_WRONLY), 0, NULL));
	FAILS(-EISDIR, "folder", cumoor_read(dev, block, 1, open(".", O_RDONLY), 0, NULL));
	FAILS(-ESPIPE, "pipe", cumoor_read(dev, block, 1, pipe_ends[0], 0, NULL));
	FAILS(-EINVAL, "NULL", cumoor_read(dev, NULL, 1, fd, 0, NULL));
	FAILS(-EINVAL, "past their block", cumoor_read(dev, block, MIB + 1, fd, 0, NULL));
}

TEST(memory_that_is_not_cumoors_can_be_read_into)
{
	void *theirs;

	make_file();
	start();
	OK(PLATFORM(region_alloc, FILE_SIZE, &theirs));
	OK(cumoor_read(dev, theirs, FILE_SIZE, fd, 0, NULL));
	assert_holds(theirs, bytes, FILE_SIZE, NULL);
}

/* Pinned and pageable, aligned like the file and not. */
TEST_LOOP(host_memory_can_be_read_into, 2 * ARRAY_SIZE(engines))
{
	static const size_t ranges[][3] = {
		{ 0, 0, FILE_SIZE }, { 777, 777, 5 * MIB }, { 4096, 1, 3 * MIB }, { 5, 9, 100 }
	};
	size_t room = FILE_SIZE + 12 * KIB;
	unsigned char *memory = random_bytes(room, 2), *expected = random_bytes(room, 3);

	configure("CUMOOR_IO", engines[_i / 2][0]);
	configure("CUMOOR_DIRECT", engines[_i / 2][1]);
	make_file();
	start();
	if (_i % 2)
		OK(cumoor_pinned_alloc(0, room, (void **)&memory));
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		size_t at = 4 * KIB - (uintptr_t)memory % (4 * KIB) + ranges[i][1];

		memset(memory, 0xee, room);
		memset(expected, 0xee, room);
		memcpy(expected + at, bytes + ranges[i][0], ranges[i][2]);
		OK(cumoor_read(dev, memory + at, ranges[i][2], fd, ranges[i][0], NULL));
		ck_assert(!memcmp(memory, expected, room));
	}
}

TEST(a_small_read_wakes_no_worker)
{
	make_file();
	start();
	read_and_check(fd, 100, 4 * KIB);
	ck_assert(!count_threads("cumoor-stage") && !pinned_stats().peak_reserved_bytes);
}

TEST(staging_never_pins_more_than_256_mib)
{
	struct cumoor_device *second;
	void *block;

	configure("CUMOOR_IO_THREADS", "64");
	configure("CUMOOR_IO_SLOT", "64M");
	make_file();
	second = start_two_devices();
	read_and_check(fd, 0, FILE_SIZE);
	OK(cumoor_alloc(second, FILE_SIZE, NULL, &block));
	OK(cumoor_read(second, block, FILE_SIZE, fd, 0, NULL));
	ck_assert_uint_le(pinned_stats().peak_reserved_bytes, 256 * MIB);
}

TEST(staging_shrinks_to_the_pinned_limit_and_then_fails_clearly)
{
	const char *log = capture_log();

	configure("CUMOOR_PINNED_LIMIT", "2M");
	make_file();
	start();
	read_and_check(fd, 0, FILE_SIZE);
	ck_assert(strstr(log, "pinned memory is short"));
	OK(cumoor_limit_set(NULL, MIB));
	FAILS(-ENOMEM, "the pinned limit that the program set",
	      cumoor_read(dev, alloc(MIB, NULL), MIB, fd, 0, NULL));
}
