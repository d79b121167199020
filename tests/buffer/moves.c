// SPDX-License-Identifier: MIT
/* Evicting on request, and one buffer taking another's place. */

#include "rig/buffers.h"
#include "rig/files.h"

#define SIZE (2 * MIB)

static cumoor_stream s;

static void set_up(void)
{
	enter_scratch();
	start_with_limit("64M");
	kernels_load();
	s = new_stream(true);
}

static struct cumoor_buffer *stored(size_t size, uint32_t value, bool in_file)
{
	struct cumoor_buffer *buffer;
	void *bytes;

	if (!in_file) {
		write_buffer(NULL, buffer = new_buffer(size), value, NULL);
		return buffer;
	}
	paint_here(bytes = random_bytes(size, 1), size, value);
	OK(cumoor_buffer_from_file(open_data(bytes, size), 0, size, &buffer));
	return buffer;
}

TEST(an_evicted_buffer_keeps_its_contents)
{
	struct cumoor_buffer *buffer;

	set_up();
	write_buffer(dev, buffer = new_buffer(SIZE), 3, s);
	acquire(dev, buffer, CUMOOR_READ, s);
	ck_assert_int_eq(cumoor_evict(dev, buffer), -EBUSY);
	let_go(dev, buffer, CUMOOR_READ, s);
	OK(cumoor_evict(dev, buffer));
	OK(cumoor_evict(dev, buffer));
	ck_assert(!info_of(buffer).devices && !stats().used_bytes);
	ck_assert_int_eq(cumoor_evict(NULL, buffer), -ENOMEM);
	ck_assert_ptr_nonnull(strstr(cumoor_error(), "CUMOOR_SPILL_DIR"));
	assert_buffer(buffer, 3);
}

TEST(a_wrapped_block_may_be_freed_as_soon_as_it_is_unwrapped)
{
	struct cumoor_buffer *buffer;
	struct gate *gate;
	void *block;

	set_up();
	OK(cumoor_pinned_alloc_near(dev, SIZE, &block));
	OK(cumoor_pinned_free(block));
	block = alloc(SIZE, s);
	gate = gate_close(s);
	paint(block, SIZE, 4, s);
	OK(cumoor_buffer_wrap(dev, block, SIZE, s, &buffer));
	ck_assert_int_eq(cumoor_evict(dev, buffer), -EINVAL);
	OK(cumoor_buffer_unwrap(dev, buffer, s));
	ck_assert_int_eq(cumoor_buffer_unwrap(dev, buffer, s), -EINVAL);
	release(block, s);
	ck_assert_ptr_eq(alloc(SIZE, s), block);
	paint(block, SIZE, 0xbad, s);
	gate_open(gate);
	read_buffer(dev, buffer, 4, s);
	assert_intact(s);
}

TEST(wrapped_host_memory_is_the_callers_when_unwrapping_returns)
{
	void *bytes = random_bytes(SIZE, 1);
	struct cumoor_buffer *buffer;

	set_up();
	paint_here(bytes, SIZE, 5);
	OK(cumoor_register(bytes, SIZE));
	OK(cumoor_buffer_wrap(NULL, bytes, SIZE, NULL, &buffer));
	OK(cumoor_prefetch(dev, buffer));
	OK(cumoor_buffer_unwrap(NULL, buffer, NULL));
	paint_here(bytes, SIZE, 0xbad);
	assert_buffer(buffer, 5);
	ck_assert_uint_eq(*(uint32_t *)bytes, 0xbad);
}

TEST_LOOP(a_prefetch_takes_what_a_stream_has_freed_and_gives_it_back, 2)
{
	struct cumoor_buffer *buffer;
	void *block;

	set_up();
	buffer = stored(SIZE, 6, _i);
	paint(block = alloc(SIZE, s), SIZE, 7, s);
	delay(5000, s);
	inspect(block, SIZE, 7, s);
	release(block, s);
	OK(cumoor_prefetch_after(dev, buffer, s));
	ck_assert_ptr_eq(acquire(dev, buffer, CUMOOR_READ, s), block);
	delay(5000, s);
	inspect(block, SIZE, 6, s);
	let_go(dev, buffer, CUMOOR_READ, s);
	cumoor_buffer_unref(buffer);
	ck_assert_ptr_eq(alloc(SIZE, s), block);
	paint(block, SIZE, 0xbad, s);
	assert_intact(s);
}

/* The stream lags, so that a fetch which did not wait for the slot's last reader would show. */
TEST_LOOP(buffers_of_one_size_take_turns_in_a_slot, 2)
{
	struct cumoor_buffer *buffers[2];
	uint64_t allocations;

	set_up();
	for (int i = 0; i < 2; i++)
		buffers[i] = stored(SIZE, i + 1, _i && i);
	read_buffer(dev, buffers[0], 1, s);
	allocations = stats().allocations;
	for (int turn = 1; turn < 7; turn++) {
		delay(5000, s);
		read_buffer(dev, buffers[!(turn % 2)], !(turn % 2) + 1, s);
		OK(cumoor_prefetch_over(dev, buffers[turn % 2], buffers[!(turn % 2)]));
		ck_assert(!info_of(buffers[!(turn % 2)]).devices);
		read_buffer(dev, buffers[turn % 2], turn % 2 + 1, s);
	}
	assert_intact(s);
	ck_assert_uint_eq(stats().allocations, allocations);
	ck_assert_uint_eq(stats().used_bytes, SIZE);
	for (int i = 0; i < 2; i++)
		cumoor_buffer_unref(buffers[i]);
}

TEST(a_place_that_cannot_be_taken_goes_back_to_the_pool)
{
	struct cumoor_buffer *spent, *larger, *empty;

	set_up();
	write_buffer(dev, spent = new_buffer(SIZE), 1, s);
	OK(cumoor_prefetch_over(dev, larger = stored(2 * SIZE, 2, false), spent));
	ck_assert(info_of(larger).devices && stats().used_bytes == 2 * SIZE);
	OK(cumoor_prefetch_over(dev, empty = new_buffer(2 * SIZE), larger));
	ck_assert(!info_of(empty).devices && !stats().used_bytes);
	assert_buffer(spent, 1);
	ck_assert_int_eq(cumoor_prefetch_over(dev, spent, spent), -EINVAL);
	ck_assert_int_eq(cumoor_prefetch_over(NULL, spent, larger), -EINVAL);
	cumoor_buffer_unref(spent);
	cumoor_buffer_unref(larger);
	cumoor_buffer_unref(empty);
}
