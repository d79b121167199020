// SPDX-License-Identifier: MIT
/* Memory whose users nobody names: cached frees, and CUMOOR_STREAM_ALL. */

#include "rig/kernel.h"
#include "rig/spy.h"

#define SIZE (8 * MIB)

static cumoor_stream own, reader, third;
static struct gate *gate;

static void start_streams(const char *limit, bool attached)
{
	spy_install();
	start_with_limit(limit);
	kernels_load();
	own = new_stream(attached);
	reader = new_stream(false);
	third = new_stream(attached);
}

/* A block of `own` that `reader` will read once the gate opens. cumoor is not told. */
static void *block_being_read(size_t size)
{
	void *block = alloc(size, own);

	paint(block, size, 1, own);
	OK(cumoor_sync(dev, own));
	gate = gate_close(reader);
	inspect(block, size, 1, reader);
	return block;
}

static void *overwrite(size_t size, cumoor_stream s)
{
	void *block = alloc(size, s);

	paint(block, size, 2, s);
	return block;
}

static void assert_reader_unharmed(void)
{
	gate_open(gate);
	assert_intact(reader);
	OK(cumoor_sync(dev, CUMOOR_STREAM_ALL));
}

TEST_LOOP(a_cached_block_is_its_own_streams_at_once_with_no_event, 2)
{
	void *block;

	start_streams("64M", _i);
	block = block_being_read(SIZE);
	spy.event_record.calls = 0;
	OK(cumoor_free_cached(dev, block));
	ck_assert_ptr_eq(alloc(SIZE, own), block);
	ck_assert_uint_eq(spy.event_record.calls + spy.event_record_all.calls, 0);
	assert_reader_unharmed();
}

TEST_LOOP(with_room_another_stream_gets_other_memory_and_does_not_wait, 4)
{
	size_t size = _i & 2 ? 4 * KIB : SIZE;

	start_streams("64M", _i & 1);
	OK(cumoor_free_cached(dev, block_being_read(size)));
	for (int i = 0; i < 3; i++) {
		overwrite(size, third);
		OK(cumoor_sync(dev, third));
	}
	ck_assert_uint_eq(spy.event_record_all.calls, 0);
	assert_reader_unharmed();
}

TEST_LOOP(at_the_limit_another_stream_waits_for_every_stream, 4)
{
	if (_i & 2)
		configure("CUMOOR_POOL", "plain");
	start_streams("8M", _i & 1);
	OK(cumoor_free_cached(dev, block_being_read(SIZE)));
	overwrite(SIZE, third);
	FAILS(-EAGAIN, "", PLATFORM(stream_query, third));
	assert_reader_unharmed();
}

TEST(a_page_that_moves_keeps_its_old_address_until_every_stream_is_done)
{
	void *block;

	start_streams("14M", true);
	block = block_being_read(SIZE);
	alloc(2 * MIB, own);
	OK(cumoor_free_cached(dev, block));
	alloc(12 * MIB, own);
	ck_assert_uint_gt(stats().pages_moved, 0);
	ck_assert_uint_eq(spy.page_unmap.calls, 0);
	assert_reader_unharmed();
	ck_assert_uint_eq(stats().reserved_bytes, 14 * MIB);
	ck_assert_uint_gt(spy.page_unmap.calls, 0);
}

TEST(a_trim_waits_for_every_stream_even_one_that_is_destroyed)
{
	start_streams("64M", true);
	OK(cumoor_free_cached(dev, block_being_read(SIZE)));
	OK(cumoor_stream_destroy(dev, reader));
	OK(cumoor_stream_destroy(dev, own));
	gate_open_soon(gate);
	OK(cumoor_trim(dev, 0));
	ck_assert(gate_is_open(gate));
	ck_assert_uint_eq(stats().reserved_bytes, 0);
	assert_intact(NULL);
}

TEST(much_idle_memory_goes_to_another_stream_before_the_pool_grows)
{
	start_streams("64M", true);
	OK(cumoor_free_cached(dev, alloc(32 * MIB, own)));
	alloc(KIB, third);
	OK(cumoor_sync(dev, CUMOOR_STREAM_ALL));
	alloc(32 * MIB, third);
	ck_assert_uint_eq(stats().reserved_bytes, 34 * MIB);
}

TEST(an_ordinary_free_next_to_a_cached_block_does_not_shorten_its_wait)
{
	void *first, *second;

	start_streams("16M", true);
	first = alloc(SIZE, own);
	OK(cumoor_free_cached(dev, alloc(SIZE, own)));
	OK(cumoor_sync(dev, CUMOOR_STREAM_ALL));
	paint(first, SIZE, 1, own);
	gate = gate_close(own);
	inspect(first, SIZE, 1, own);
	release(first, own);
	second = overwrite(2 * SIZE, third);
	ck_assert_ptr_eq(second, first);
	FAILS(-EAGAIN, "", PLATFORM(stream_query, third));
	gate_open(gate);
	assert_intact(own);
}

TEST(a_named_use_holds_up_its_own_stream_and_an_unnamed_one_the_others)
{
	void *block;

	start_streams("8M", true);
	block = block_being_read(SIZE);
	delay(1000, third);
	OK(cumoor_use(dev, block, third));
	OK(cumoor_free_cached(dev, block));
	overwrite(SIZE, third);
	FAILS(-EAGAIN, "", PLATFORM(stream_query, third));
	assert_reader_unharmed();
}

/* Beyond some dozens of streams, a new one takes over the lane of one that is idle. */
TEST(a_block_is_not_given_at_once_to_a_stream_that_has_inherited_its_lane)
{
	cumoor_stream heirs[200];
	void *block;

	start_streams("64M", false);
	/* The driver may wait for the device when it makes a stream. */
	for (size_t i = 0; i < ARRAY_SIZE(heirs); i++)
		heirs[i] = new_stream(false);
	block = block_being_read(SIZE);
	for (size_t i = 0; i < ARRAY_SIZE(heirs); i++) {
		OK(cumoor_stream_attach(dev, heirs[i]));
		release(alloc(KIB, heirs[i]), heirs[i]);
	}
	OK(cumoor_free_cached(dev, block));
	for (size_t i = 0; i < ARRAY_SIZE(heirs); i++) {
		void *got = alloc(SIZE, heirs[i]);

		ck_assert_ptr_ne(got, block);
		release(got, heirs[i]);
	}
	assert_reader_unharmed();
}

/* Where captures are not reported, the first 64 streams keep their caches, as PyTorch's do. */
TEST_LOOP(a_stream_for_each_request_does_not_grow_the_pool, 2)
{
	start_streams(_i ? "256M" : "2G", false);
	if (_i)
		cumoor_captures_report(0);
	for (int i = 0; i < 500; i++) {
		cumoor_stream s = new_stream(false);

		OK(cumoor_free_cached(dev, overwrite(SIZE, s)));
		OK(cumoor_sync(dev, s));
		OK(cumoor_stream_destroy(dev, s));
	}
	ck_assert_uint_le(stats().peak_reserved_bytes, (_i ? 16 : 80) * SIZE);
}

TEST_LOOP(a_free_on_all_streams_holds_up_its_own_stream_too, 3)
{
	void *block;

	if (_i == 2)
		configure("CUMOOR_POISON", "on");
	start_streams("8M", true);
	block = block_being_read(SIZE);
	if (_i == 1)
		OK(cumoor_use(dev, block, CUMOOR_STREAM_ALL));
	release(block, _i == 1 ? own : CUMOOR_STREAM_ALL);
	overwrite(SIZE, own);
	FAILS(-EAGAIN, "", PLATFORM(stream_query, own));
	assert_reader_unharmed();
}

TEST(a_sub_pool_goes_back_after_every_stream)
{
	struct cumoor_pool *pool;
	void *block;

	start_streams("64M", true);
	OK(cumoor_pool_create(dev, 0, &pool));
	OK(cumoor_pool_alloc(pool, SIZE, own, &block));
	release(block, own);
	gate = gate_close(reader);
	OK(cumoor_pool_destroy(pool, CUMOOR_STREAM_ALL));
	ck_assert_uint_eq(stats().reserved_bytes, SIZE);
	assert_reader_unharmed();
	ck_assert_uint_eq(stats().reserved_bytes, 0);
}

TEST(a_peers_streams_count_too)
{
	struct cumoor_device *peer;
	void *block;

	use_host();
	configure("CUMOOR_HOST_DEVICES", "2");
	start_streams("8M", true);
	OK(cumoor_device_get(1, &peer));
	OK(cumoor_peer_enable(dev, peer));
	OK(cumoor_stream_create(peer, &reader));
	block = alloc(SIZE, own);
	kernel_device = peer;
	gate = gate_close(reader);
	kernel_device = NULL;
	OK(cumoor_free_cached(dev, block));
	alloc(SIZE, third);
	FAILS(-EAGAIN, "", PLATFORM(stream_query, third));
	gate_open(gate);
	OK(cumoor_sync(dev, third));
}

/* Turn 0 is announced. Turn 1 is not, but cumoor knows the stream. */
TEST_LOOP(no_fence_over_the_device_ruins_a_capture, 2)
{
	struct cumoor_pool *pool;
	void *block, *graph;

	start_streams("8M", true);
	block = alloc(SIZE, own);
	OK(cumoor_pool_create(dev, 0, &pool));
	if (_i == 0)
		OK(cumoor_capture_begin(dev, third, pool));
	OK(PLATFORM(graph_begin, third));
	OK(cumoor_free_cached(dev, block));
	FAILS(-ENOTSUP, "capture", cumoor_sync(dev, CUMOOR_STREAM_ALL));
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, SIZE, reader, &block));
	OK(cumoor_trim(dev, 0));
	OK(PLATFORM(graph_end, third, &graph));
	if (_i == 0)
		OK(cumoor_capture_end(dev, third));
	alloc(SIZE, reader);
	OK(PLATFORM(graph_destroy, graph));
}

TEST(with_room_a_little_pending_memory_is_not_worth_ruining_an_unknown_capture)
{
	void *graph;

	start_streams("64M", true);
	release(alloc(SIZE, own), CUMOOR_STREAM_ALL);
	OK(PLATFORM(graph_begin, reader));
	ck_assert_uint_eq(stats().pending_bytes, SIZE);
	alloc(SIZE, own);
	OK(PLATFORM(graph_end, reader, &graph));
	OK(PLATFORM(graph_destroy, graph));
}

TEST_LOOP(with_room_no_amount_of_cached_memory_ruins_another_librarys_capture, 2)
{
	void *graph;

	start_streams("1G", true);
	OK(cumoor_free_cached(dev, alloc(400 * MIB, own)));
	if (_i)
		cumoor_captures_report(1);
	OK(PLATFORM(graph_begin, reader));
	alloc(300 * MIB, third);
	OK(PLATFORM(graph_end, reader, &graph));
	OK(PLATFORM(graph_destroy, graph));
	/* A report has the fence recorded before the capture begins. */
	ck_assert_uint_eq(spy.event_record_all.calls, _i);
}

TEST(where_captures_are_reported_much_cached_memory_goes_to_another_stream)
{
	start_streams("1G", true);
	cumoor_captures_report(0);
	OK(cumoor_free_cached(dev, alloc(400 * MIB, own)));
	alloc(300 * MIB, third);
	ck_assert_uint_eq(spy.event_record_all.calls, 1);
}

TEST(memory_that_a_peers_capture_holds_up_does_not_keep_an_allocation_from_overflowing)
{
	struct cumoor_device *peer;
	struct cumoor_pool *pool;

	use_host();
	configure("CUMOOR_HOST_DEVICES", "2");
	configure("CUMOOR_OVERFLOW", "8M");
	start_streams("8M", true);
	OK(cumoor_device_get(1, &peer));
	OK(cumoor_peer_enable(dev, peer));
	OK(cumoor_stream_create(peer, &reader));
	OK(cumoor_pool_create(peer, 0, &pool));
	OK(cumoor_capture_begin(peer, reader, pool));
	OK(cumoor_free_cached(dev, alloc(SIZE, own)));
	alloc(SIZE, third);
	ck_assert_uint_eq(stats().overflow_bytes, SIZE);
	OK(cumoor_capture_end(peer, reader));
}

TEST(a_capture_can_have_what_was_cached_before_it)
{
	struct cumoor_pool *pool;
	void *first, *graph;

	start_streams("16M", true);
	first = alloc(SIZE, own);
	OK(cumoor_free_cached(dev, alloc(SIZE, own)));
	OK(cumoor_pool_create(dev, 0, &pool));
	OK(cumoor_capture_begin(dev, third, pool));
	OK(PLATFORM(graph_begin, third));
	OK(cumoor_free_cached(dev, first));
	alloc(SIZE, third);
	OK(PLATFORM(graph_end, third, &graph));
	OK(cumoor_capture_end(dev, third));
	OK(PLATFORM(graph_destroy, graph));
}

TEST(calls_that_need_one_stream_refuse_all)
{
	void *block, *other;

	start();
	block = alloc(KIB, NULL);
	FAILS(-EINVAL, "needs one stream", cumoor_alloc(dev, KIB, CUMOOR_STREAM_ALL, &other));
	FAILS(-EINVAL, "needs one stream",
	      cumoor_copy(dev, block, alloc(KIB, NULL), KIB, CUMOOR_STREAM_ALL));
	FAILS(-EINVAL, "needs one stream", cumoor_stream_wait(dev, NULL, dev, CUMOOR_STREAM_ALL));
	FAILS(-EINVAL, "needs one stream", cumoor_stream_attach(dev, CUMOOR_STREAM_ALL));
	FAILS(-EINVAL, "needs one stream", cumoor_stream_destroy(dev, CUMOOR_STREAM_ALL));
	OK(cumoor_free_cached(dev, block));
	FAILS(-EINVAL, "freed already", cumoor_free_cached(dev, block));
	OK(cumoor_free_cached(dev, NULL));
}

TEST(a_platform_without_the_fence_refuses_and_keeps_the_block)
{
	const struct cumoor_platform *real;
	struct cumoor_platform older;
	void *block;

	OK(cumoor_platform_find(getenv("CUMOOR_PLATFORM"), &real));
	older = *real;
	older.name = "older";
	older.struct_size = offsetof(struct cumoor_platform, event_record_all);
	OK(cumoor_platform_register(&older));
	configure("CUMOOR_PLATFORM", "older");
	start();
	block = alloc(KIB, NULL);
	FAILS(-ENOTSUP, "every stream", cumoor_free_cached(dev, block));
	FAILS(-ENOTSUP, "every stream", cumoor_free(dev, block, CUMOOR_STREAM_ALL));
	FAILS(-ENOTSUP, "every stream", cumoor_sync(dev, CUMOOR_STREAM_ALL));
	release(block, NULL);
}
