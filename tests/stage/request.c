// SPDX-License-Identifier: MIT
/* Asynchronous and vectored reads. */

#include "rig/files.h"
#include "rig/heap.h"
#include "rig/kernel.h"
#include "rig/spy.h"

#define SIZE (8 * MIB)

static unsigned char *bytes;
static int fd;

static void prepare(void)
{
	bytes = random_bytes(SIZE, 1);
	fd = open_data(bytes, SIZE);
	start();
	kernels_load();
	/* The first transfer pins memory, and that may wait for a device that a gate holds up. */
	OK(cumoor_read(dev, alloc(SIZE, NULL), SIZE, fd, 0, NULL));
}

static struct cumoor_request *read_all(void *block, cumoor_stream s)
{
	struct cumoor_request *request;

	OK(cumoor_read_async(dev, &(struct cumoor_segment){ block, SIZE, 0, fd }, 1, s, &request));
	return request;
}

static int poll_until_done(struct cumoor_request *request, uint64_t *moved)
{
	int err;

	while ((err = cumoor_request_poll(request, moved)) == -EINPROGRESS)
		usleep(100);
	return err;
}

TEST(a_request_starts_after_the_streams_work_and_is_ordered_by_its_wait)
{
	struct cumoor_request *request;
	cumoor_stream s, other;
	struct gate *gate;
	uint64_t moved;
	void *block;

	configure("CUMOOR_HOST_SEED", "1");
	prepare();
	s = new_stream(true);
	other = new_stream(false);
	block = alloc(SIZE, s);
	gate = gate_close(s);
	paint(block, SIZE, 1, s);
	request = read_all(block, s);
	usleep(20000);
	FAILS(-EINPROGRESS, "", cumoor_request_poll(request, &moved));
	ck_assert_uint_eq(moved, 0);
	gate_open(gate);
	OK(poll_until_done(request, &moved));
	ck_assert_uint_eq(moved, SIZE);
	OK(cumoor_request_wait(request, other));
	assert_holds(block, bytes, SIZE, other);
}

TEST(a_stalled_stream_starves_no_other)
{
	struct cumoor_request *requests[40];
	cumoor_stream stalled, other;
	void *theirs, *ours;
	struct gate *gate;

	prepare();
	stalled = new_stream(false);
	other = new_stream(false);
	theirs = alloc(SIZE, stalled);
	ours = alloc(SIZE, other);
	gate = gate_close(stalled);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		requests[i] = read_all(theirs, stalled);
	OK(cumoor_read(dev, ours, SIZE, fd, 0, other));
	assert_holds(ours, bytes, SIZE, other);
	for (size_t i = 1; i < ARRAY_SIZE(requests); i++)
		OK(cumoor_request_cancel(requests[i]));
	gate_open(gate);
	OK(cumoor_request_wait(requests[0], stalled));
	assert_holds(theirs, bytes, SIZE, stalled);
}

/* With one worker, a later request that took turns with an earlier one would overtake it. */
TEST(the_requests_of_a_stream_end_in_their_order)
{
	struct cumoor_request *large, *small;
	struct cumoor_segment segment;
	struct gate *gate;
	cumoor_stream s;
	uint64_t moved;
	char *block;

	configure("CUMOOR_IO_THREADS", "1");
	configure("CUMOOR_IO_SLOT", "256K");
	prepare();
	s = new_stream(true);
	block = alloc(2 * SIZE, s);
	segment = (struct cumoor_segment){ block + SIZE, 512 * KIB, 0, fd };
	gate = gate_close(s);
	large = read_all(block, s);
	OK(cumoor_read_async(dev, &segment, 1, s, &small));
	gate_open(gate);
	OK(poll_until_done(small, &moved));
	OK(cumoor_request_poll(large, &moved));
	OK(cumoor_request_wait(large, s));
	OK(cumoor_request_wait(small, s));
}

TEST(a_request_that_is_cancelled_before_it_starts_writes_nothing)
{
	struct gate *gate;
	void *block;

	prepare();
	block = alloc(SIZE, NULL);
	paint(block, SIZE, 1, NULL);
	gate = gate_close(NULL);
	OK(cumoor_request_cancel(read_all(block, NULL)));
	gate_open(gate);
	inspect(block, SIZE, 1, NULL);
	assert_intact(NULL);
	ck_assert_uint_eq(pinned_stats().used_bytes, 0);
}

TEST(nothing_is_written_after_a_cancel_returns)
{
	void *block;

	configure("CUMOOR_HOST_SEED", "1");
	prepare();
	block = alloc(SIZE, NULL);
	for (int i = 0; i < 30; i++) {
		struct cumoor_request *request = read_all(block, NULL);

		usleep(i * 50);
		OK(cumoor_request_cancel(request));
		paint(block, SIZE, i, NULL);
		delay(1000, NULL);
		inspect(block, SIZE, i, NULL);
		assert_intact(NULL);
	}
}

TEST(a_block_freed_under_a_request_is_not_reused_until_it_is_done)
{
	struct cumoor_request *request;
	struct gate *gate;
	cumoor_stream s;
	void *block;

	configure("CUMOOR_DEVICE_LIMIT", "16M");
	prepare();
	s = new_stream(true);
	block = alloc(SIZE, s);
	gate = gate_close(s);
	request = read_all(block, s);
	release(block, s);
	ck_assert_uint_eq(stats().pending_bytes, SIZE);
	gate_open_soon(gate);
	block = alloc(SIZE, s);
	paint(block, SIZE, 1, s);
	OK(cumoor_request_wait(request, s));
	inspect(block, SIZE, 1, s);
	assert_intact(s);
}

TEST_LOOP(a_file_that_shrinks_under_a_request_is_an_error, 2)
{
	struct cumoor_request *request;
	struct gate *gate;
	void *block;

	configure("CUMOOR_DIRECT", _i ? "always" : "never");
	prepare();
	block = alloc(SIZE, NULL);
	gate = gate_close(NULL);
	request = read_all(block, NULL);
	OK(ftruncate(fd, SIZE - 1000));
	gate_open(gate);
	FAILS(-ENODATA, "ends before byte 8,387,609", poll_until_done(request, NULL));
	FAILS(-ENODATA, "data-0", cumoor_request_wait(request, NULL));
}

/* Turn 1 reads directly, and in turn 2 the platform cannot scatter. */
TEST_LOOP(segments_may_come_in_any_order_from_any_files, 3)
{
	enum {
		COUNT = 3000
	};
	struct cumoor_segment *segments = calloc(COUNT, sizeof(*segments));
	unsigned char *files[2], *expected = calloc(8, SIZE);
	struct cumoor_request *request;
	uint64_t seed = 1;
	size_t at = 0;
	char *block;
	int fds[2];

	spy_install();
	spy.scatter.error = -ENOTSUP;
	spy.scatter.fail_always = _i == 2;
	configure("CUMOOR_DIRECT", _i == 1 ? "always" : "auto");
	prepare();
	files[0] = bytes;
	files[1] = random_bytes(SIZE, 2);
	fds[0] = fd;
	fds[1] = open_data(files[1], SIZE);
	block = alloc(8 * SIZE, NULL);
	OK(PLATFORM(fill, block, 0, 8 * SIZE, NULL));
	for (int i = 0; i < COUNT; i++) {
		size_t size = random_next(&seed) % (i % 100 ? 3000 : MIB),
		       file = random_next(&seed) % 2;
		size_t offset = random_next(&seed) % (SIZE - size);

		segments[i] = (struct cumoor_segment){ block + at, size, offset, fds[file] };
		memcpy(expected + at, files[file] + offset, size);
		at += size + random_next(&seed) % 3;
	}
	OK(cumoor_read_async(dev, segments, COUNT, NULL, &request));
	free(segments);
	OK(cumoor_request_wait(request, NULL));
	assert_holds(block, expected, at + 256, NULL);
	ck_assert_uint_gt(spy.scatter.calls, 0);
	free(expected);
}

TEST(an_empty_or_small_request_is_done_at_once)
{
	struct cumoor_request *request;
	void *block;

	bytes = random_bytes(KIB, 1);
	fd = open_data(bytes, KIB);
	start();
	OK(cumoor_read_async(dev, NULL, 0, NULL, &request));
	OK(cumoor_request_cancel(request));
	block = alloc(KIB, NULL);
	OK(cumoor_read_async(dev, &(struct cumoor_segment){ block, KIB, 0, fd }, 1, NULL,
			     &request));
	OK(cumoor_request_poll(request, NULL));
	OK(cumoor_request_wait(request, NULL));
	assert_holds(block, bytes, KIB, NULL);
	ck_assert_int_eq(count_threads("cumoor-stage"), 0);
}

TEST(a_long_read_does_not_starve_a_copy_from_the_device)
{
	enum {
		TIMES = 20000
	};
	struct cumoor_segment *segments = calloc(TIMES, sizeof(*segments));
	struct cumoor_request *request;
	void *block;

	if (under_tsan())
		skip("its reads all go to one block, and race on purpose");
	prepare();
	block = alloc(SIZE, NULL);
	for (int i = 0; i < TIMES; i++)
		segments[i] = (struct cumoor_segment){ block, SIZE, 0, fd };
	OK(cumoor_read_async(dev, segments, TIMES, NULL, &request));
	OK(cumoor_copy(dev, random_bytes(MIB, 2), alloc(MIB, NULL), MIB, NULL));
	FAILS(-EINPROGRESS, "", cumoor_request_poll(request, NULL));
	OK(cumoor_request_cancel(request));
	free(segments);
}

TEST(no_copy_crosses_from_one_segment_into_its_neighbour)
{
	struct cumoor_request *request;
	char *block;

	spy_install();
	prepare();
	block = alloc(MIB, NULL);
	spy.copy.calls = 0;
	OK(cumoor_read_async(dev,
			     (struct cumoor_segment[]){ { block, 8 * KIB, 0, fd },
							{ block + 8 * KIB, 8 * KIB, 8 * KIB, fd },
							{ block + 16 * KIB, 248 * KIB, MIB, fd } },
			     3, NULL, &request));
	OK(cumoor_request_wait(request, NULL));
	ck_assert_uint_ge(spy.copy.calls, 4); /* the last is split between two slots */
	assert_holds(block, bytes, 16 * KIB, NULL);
}
