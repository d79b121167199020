// SPDX-License-Identifier: MIT
/* What suspending means for blocks, tags and graphs. */

#include "rig/files.h"
#include "rig/kernel.h"
#include "rig/spy.h"
#include "suspend/filled.h"

#define DISCARD CUMOOR_SUSPEND_DISCARD

#define assert_nothing_is_suspended() \
	ck_assert_uint_eq(stats().suspended_bytes + stats().suspended_host_bytes, 0)

TEST(every_page_goes_back_and_only_live_bytes_are_copied)
{
	struct filled small, large, other;
	struct cumoor_pool *pool;

	spy_install();
	start_with_limit("64M");
	small = filled_new(NULL, 100);
	large = filled_new("weights", 4 * PAGE);
	other = large;
	OK(cumoor_pool_create(dev, CUMOOR_POOL_FIXED, &pool));
	OK(cumoor_pool_alloc(pool, other.size, NULL, &other.ptr));
	OK(cumoor_copy(dev, other.ptr, large.ptr, other.size, NULL));
	release(alloc(8 * PAGE, NULL), NULL);

	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert(!spy.pages && !stats().reserved_bytes && stats().blocks == 3);
	ck_assert_uint_eq(stats().suspended_bytes, 9 * PAGE);
	ck_assert_uint_eq(stats().suspended_host_bytes, 8 * PAGE + 4 * KIB);
	ck_assert_uint_eq(stats().traffic[CUMOOR_DEVICE_TO_HOST].bytes, 8 * PAGE + 4 * KIB);
	ck_assert(!pinned_stats().used_bytes);

	OK(cumoor_resume(dev, NULL, 0));
	ck_assert_uint_eq(stats().reserved_bytes, 9 * PAGE);
	assert_nothing_is_suspended();
	assert_whole(small);
	assert_whole(large);
	assert_whole(other);
}

TEST(a_second_suspend_or_resume_changes_nothing)
{
	struct filled block;

	start_with_limit("64M");
	OK(cumoor_resume(dev, NULL, 0));
	OK(cumoor_suspend(dev, NULL, 0));
	block = filled_new(NULL, 3 * PAGE);
	OK(cumoor_suspend(dev, NULL, 0));
	OK(cumoor_suspend(dev, NULL, DISCARD));
	ck_assert_uint_eq(stats().suspended_host_bytes, 3 * PAGE);
	OK(cumoor_resume(dev, NULL, 0));
	OK(cumoor_resume(dev, NULL, 0));
	assert_whole(block);
}

TEST(weights_are_kept_while_a_cache_is_discarded_and_each_comes_back_alone)
{
	struct filled weights, cache;

	start_with_limit("64M");
	weights = filled_new("weights", 4 * PAGE);
	cache = filled_new("cache", 6 * PAGE);
	OK(cumoor_suspend(dev, "weights", 0));
	assert_whole(cache);
	OK(cumoor_suspend(dev, NULL, DISCARD));
	ck_assert(!stats().reserved_bytes && stats().suspended_host_bytes == 4 * PAGE);

	OK(cumoor_resume(dev, "weights", 0));
	ck_assert_uint_eq(stats().reserved_bytes, 4 * PAGE);
	assert_whole(weights);
	assert_suspended(cache);
	OK(cumoor_resume(dev, "cache", 0));
	OK(cumoor_copy(dev, cache.ptr, cache.bytes, cache.size, NULL));
	assert_whole(cache);
}

TEST(small_state_on_a_page_of_a_discarded_tag_stays_usable)
{
	struct filled before, cache, after, tiny;

	start_with_limit("64M");
	before = filled_new(NULL, 300 * KIB);
	cache = filled_new("cache", 4 * PAGE);
	after = filled_new(NULL, 300 * KIB);
	filled_new("cache", 256);
	tiny = filled_new(NULL, 8);
	ck_assert_ptr_eq((char *)cache.ptr + cache.size, after.ptr);
	OK(cumoor_suspend(dev, "cache", DISCARD));
	ck_assert_uint_eq(stats().suspended_bytes, 3 * PAGE);
	for (int resumed = 0; resumed < 2; resumed++) {
		assert_whole(before);
		assert_whole(after);
		assert_whole(tiny);
		OK(cumoor_resume(dev, "cache", 0));
	}
}

TEST_LOOP(a_page_that_two_tags_share_leaves_with_the_second_and_returns_with_either, 2)
{
	struct filled kept;

	start_with_limit("64M");
	filled_new("discarded", 300 * KIB);
	kept = filled_new("kept", 300 * KIB);
	OK(cumoor_suspend(dev, "kept", 0));
	assert_suspended(kept);
	ck_assert_uint_eq(stats().reserved_bytes, PAGE);
	OK(cumoor_suspend(dev, "discarded", DISCARD));
	ck_assert(!stats().reserved_bytes && stats().suspended_host_bytes == 300 * KIB);
	OK(cumoor_resume(dev, _i ? "kept" : "discarded", 0));
	assert_nothing_is_suspended();
	OK(cumoor_resume(dev, "kept", 0));
	assert_whole(kept);
}

TEST(new_blocks_get_the_room_but_none_of_the_addresses)
{
	struct filled old[2], new[3];

	start_with_limit("16M");
	old[0] = filled_new(NULL, 6 * PAGE + MIB);
	old[1] = filled_new(NULL, 100);
	OK(cumoor_suspend(dev, NULL, 0));
	new[0] = filled_new(NULL, 100);
	new[1] = filled_new(NULL, 300 * KIB);
	new[2] = filled_new(NULL, 6 * PAGE);
	for (size_t i = 0; i < ARRAY_SIZE(new); i++) {
		assert_whole(new[i]);
		release(new[i].ptr, NULL);
	}
	OK(cumoor_resume(dev, NULL, 0));
	assert_whole(old[0]);
	assert_whole(old[1]);
	ck_assert_ptr_eq(alloc(100, NULL), (char *)old[1].ptr + 256);
}

TEST_LOOP(a_block_that_is_freed_meanwhile_gives_up_its_copy_and_needs_no_pages, 3)
{
	struct filled first, freed, last;

	if (_i == 2)
		configure("CUMOOR_POISON", "1");
	start_with_limit("64M");
	first = filled_new(NULL, MIB);
	freed = filled_new(NULL, 4 * PAGE);
	last = filled_new(NULL, MIB);
	OK(cumoor_suspend(dev, NULL, 0));
	OK(_i == 1 ? cumoor_free_cached(dev, freed.ptr) : cumoor_free(dev, freed.ptr, NULL));
	FAILS(-EINVAL, "freed already", cumoor_free(dev, freed.ptr, NULL));
	OK(cumoor_trim(dev, 0));
	ck_assert(stats().suspended_bytes == 2 * PAGE && stats().suspended_host_bytes == 2 * PAGE);
	assert_whole(filled_new(NULL, 3 * PAGE));
	OK(cumoor_resume(dev, NULL, 0));
	ck_assert_uint_eq(stats().reserved_bytes, 5 * PAGE);
	assert_whole(first);
	assert_whole(last);
}

TEST(queued_work_ends_first)
{
	cumoor_stream s;
	void *block;

	start_with_limit("64M");
	kernels_load();
	s = new_stream(false);
	block = alloc(2 * PAGE, s);
	gate_open_soon(gate_close(s));
	paint(block, 2 * PAGE, 7, s);
	OK(cumoor_suspend(dev, NULL, 0));
	OK(cumoor_resume(dev, NULL, 0));
	inspect(block, 2 * PAGE, 7, s);
	assert_intact(s);
}

TEST(a_request_that_is_under_way_ends_first)
{
	struct cumoor_request *request;
	struct cumoor_segment segment;
	struct filled block;
	cumoor_stream s;

	start_with_limit("64M");
	kernels_load();
	s = new_stream(false);
	block = filled_new(NULL, 4 * PAGE);
	block.bytes++;
	segment = (struct cumoor_segment){ block.ptr, block.size, 0,
					   open_data(block.bytes, block.size) };
	gate_open_soon(gate_close(s));
	OK(cumoor_read_async(dev, &segment, 1, s, &request));
	OK(cumoor_suspend(dev, NULL, 0));
	OK(cumoor_request_wait(request, s));
	FAILS(-EBUSY, "is suspended", cumoor_write(dev, block.ptr, 1, segment.fd, 0, s));
	OK(cumoor_resume(dev, NULL, 0));
	assert_whole(block);
}

/* The graph reads a freed block of its own pool, and an older one that it has freed. */
static void *capture_readers(struct cumoor_pool *pool, cumoor_stream s)
{
	void *older = alloc(PAGE, s), *own, *graphs[2];

	paint(older, PAGE, 1, s);
	OK(cumoor_capture_begin(dev, s, pool));
	OK(PLATFORM(graph_begin, s));
	own = alloc(PAGE, s);
	paint(own, PAGE, 2, s);
	release(own, s);
	FAILS(-EBUSY, "being captured", cumoor_suspend(dev, NULL, 0));
	OK(PLATFORM(graph_end, s, &graphs[0]));
	OK(cumoor_capture_end(dev, s));
	OK(cumoor_capture_begin(dev, s, pool));
	OK(PLATFORM(graph_begin, s));
	inspect(older, PAGE, 1, s);
	inspect(own, PAGE, 2, s);
	release(older, s);
	OK(PLATFORM(graph_end, s, &graphs[1]));
	OK(cumoor_capture_end(dev, s));
	OK(PLATFORM(graph_launch, graphs[0], s));
	OK(cumoor_sync(dev, s));
	OK(PLATFORM(graph_destroy, graphs[0]));
	return graphs[1];
}

TEST(a_graph_that_was_captured_before_is_replayed_after)
{
	struct cumoor_pool *pool;
	cumoor_stream s;
	void *graph;

	start_with_limit("64M");
	kernels_load();
	s = new_stream(false);
	OK(cumoor_pool_create(dev, 0, &pool));
	graph = capture_readers(pool, s);
	OK(cumoor_suspend(dev, "", DISCARD));
	assert_nothing_is_suspended();
	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert(!stats().reserved_bytes);
	release(filled_new(NULL, 4 * PAGE).ptr, NULL);
	OK(cumoor_resume(dev, NULL, 0));
	OK(PLATFORM(graph_launch, graph, s));
	assert_intact(s);
	OK(PLATFORM(graph_destroy, graph));

	OK(cumoor_suspend(dev, NULL, 0));
	OK(cumoor_pool_destroy(pool, s));
	OK(cumoor_sync(dev, s));
	OK(cumoor_trim(dev, 0));
	assert_nothing_is_suspended();
}

static void count_mapped(const struct cumoor_region *region, void *data)
{
	*(int *)data += region->mapped ? 1 : -1;
}

TEST(hooks_hear_of_pages_that_leave_and_return)
{
	int mapped = 0;

	start_with_limit("64M");
	OK(cumoor_hook_add(dev, count_mapped, &mapped));
	filled_new(NULL, 3 * PAGE);
	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert_int_eq(mapped, 0);
	OK(cumoor_resume(dev, NULL, 0));
	ck_assert_int_eq(mapped, 3);
}

TEST(every_device_is_suspended_or_none)
{
	struct cumoor_device *second;
	struct cumoor_stats its = { .struct_size = sizeof(its) };
	struct filled block;
	void *ptr;

	configure("CUMOOR_DEVICE_LIMIT", "64M");
	second = start_two_devices();
	block = filled_new(NULL, PAGE);
	OK(cumoor_alloc(second, PAGE, NULL, &ptr));
	OK(cumoor_suspend(NULL, NULL, 0));
	OK(cumoor_stats_get(second, &its));
	ck_assert(its.suspended_bytes == PAGE && stats().suspended_bytes == PAGE);
	OK(cumoor_limit_set(second, 0));
	FAILS(-ENOMEM, "cannot resume device 1", cumoor_resume(NULL, NULL, 0));
	ck_assert(!stats().reserved_bytes);
	OK(cumoor_resume(dev, NULL, 0));
	assert_whole(block);
}

TEST(memory_that_others_can_reach_is_refused_at_once)
{
	struct filled private, shared;
	struct cumoor_export layout;
	struct gate *gate;
	void *imported;
	int fd;

	start_with_limit("64M");
	kernels_load();
	private = filled_new("private", PAGE);
	shared = filled_new("shared", PAGE);
	OK(cumoor_export(dev, shared.ptr, &layout, &fd, 1));
	gate = gate_close(new_stream(false));
	FAILS(-EBUSY, "exported to another process", cumoor_suspend(dev, NULL, 0));
	FAILS(-EBUSY, "exported to another process", cumoor_suspend(dev, "shared", 0));
	gate_open(gate);
	assert_whole(private);

	OK(cumoor_import(dev, &layout, &fd, &imported));
	FAILS(-EBUSY, "imported", cumoor_suspend(dev, NULL, 0));
	OK(cumoor_suspend(dev, "private", 0));
	FAILS(-EBUSY, "is suspended", cumoor_export(dev, private.ptr, &layout, &fd, 1));
	OK(cumoor_import_close(dev, imported, NULL));
	release(shared.ptr, NULL);
	OK(cumoor_suspend(dev, NULL, 0));
	OK(cumoor_resume(dev, NULL, 0));
	OK(cumoor_block_expose(dev, private.ptr, &(uint64_t){ 0 }));
	FAILS(-EBUSY, "network card", cumoor_suspend(dev, NULL, 0));
	assert_whole(private);
}

TEST(plain_regions_and_bad_arguments_are_refused)
{
	struct cumoor_pool *pool;
	void *ptr;

	start_with_limit("64M");
	OK(cumoor_pool_create(dev, CUMOOR_POOL_PLAIN, &pool));
	OK(cumoor_pool_alloc(pool, MIB, NULL, &ptr));
	FAILS(-ENOTSUP, "plain region", cumoor_suspend(dev, NULL, 0));
	FAILS(-ENOENT, "\"wieghts\" has never been set", cumoor_suspend(dev, "wieghts", 0));
	FAILS(-ENOENT, "never been set", cumoor_resume(dev, "wieghts", 0));
	FAILS(-EINVAL, "unknown flags", cumoor_suspend(dev, NULL, 2));
	release(ptr, NULL);
	OK(cumoor_suspend(dev, NULL, 0));
	ck_assert(!stats().reserved_bytes);
}
