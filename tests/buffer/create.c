// SPDX-License-Identifier: MIT
/* Wrapped memory, constants, files and fill functions; and moves between devices. */

#include <fcntl.h>

#include "rig/buffers.h"
#include "rig/files.h"
#include "rig/spy.h"

#define SIZE (2 * MIB)

static struct cumoor_buffer *buffer;

TEST(wrapped_device_memory_is_the_copy_there)
{
	cumoor_stream own, other;
	void *block;

	start();
	own = new_stream(false);
	other = new_stream(true);
	block = alloc(SIZE, own);
	delay(20000, own);
	paint(block, SIZE, 1, own);
	OK(cumoor_buffer_wrap(dev, block, SIZE, own, &buffer));
	read_buffer(dev, buffer, 1, other);
	write_buffer(NULL, buffer, 2, NULL);
	ck_assert_ptr_eq(acquire(dev, buffer, CUMOOR_READ_WRITE, own), block);
	let_go(dev, buffer, CUMOOR_READ_WRITE, own);
	cumoor_buffer_unref(buffer);
	inspect(block, SIZE, 2, own);
	assert_intact(own);
	ck_assert_uint_eq(stats().used_bytes, SIZE);
}

TEST(a_wrapped_block_can_be_freed_as_soon_as_its_buffer_is_dropped)
{
	cumoor_stream own, other;
	void *block;

	start_with_limit("2M");
	own = new_stream(true);
	other = new_stream(true);
	paint(block = alloc(SIZE, own), SIZE, 1, own);
	OK(cumoor_buffer_wrap(dev, block, SIZE, own, &buffer));
	delay(50000, other);
	read_buffer(dev, buffer, 1, other);
	cumoor_buffer_unref(buffer);
	release(block, own);
	paint(alloc(SIZE, own), SIZE, 2, own);
	assert_intact(other);
}

TEST_LOOP(wrapped_host_memory_pageable_or_pinned_gets_its_contents_back, 2)
{
	void *memory = random_bytes(SIZE, 1);

	start();
	if (_i)
		OK(cumoor_pinned_alloc(-1, SIZE, &memory));
	paint_here(memory, SIZE, 1);
	OK(cumoor_buffer_wrap(NULL, memory, SIZE, NULL, &buffer));
	read_buffer(dev, buffer, 1, NULL);
	write_buffer(dev, buffer, 2, NULL);
	ck_assert_ptr_eq(acquire(NULL, buffer, CUMOOR_READ_WRITE, NULL), memory);
	let_go(NULL, buffer, CUMOOR_READ_WRITE, NULL);
	cumoor_buffer_unref(buffer);
	inspect_here(memory, SIZE, 2);
	assert_intact(NULL);
	ck_assert_uint_eq(moved(dev, CUMOOR_HOST_TO_DEVICE), SIZE);
	ck_assert_uint_eq(moved(dev, CUMOOR_DEVICE_TO_HOST), SIZE);
}

TEST(memory_that_is_not_where_it_is_said_to_be_is_not_wrapped)
{
	struct cumoor_device *second = start_two_devices();
	void *block = alloc(SIZE, NULL);

	FAILS(-EINVAL, "not host memory", cumoor_buffer_wrap(NULL, block, SIZE, NULL, &buffer));
	FAILS(-EINVAL, "not device memory",
	      cumoor_buffer_wrap(dev, random_bytes(KIB, 1), KIB, NULL, &buffer));
	FAILS(-EINVAL, "device 0's", cumoor_buffer_wrap(second, block, SIZE, NULL, &buffer));
	FAILS(-EINVAL, "past their block", cumoor_buffer_wrap(dev, block, 2 * SIZE, NULL, &buffer));
}

TEST_LOOP(a_file_is_read_on_demand_and_never_written, 4)
{
	size_t size = _i % 2 ? SIZE + 5 : 300;
	unsigned char *bytes = random_bytes(size + 13, 1);
	int fd = open_data(bytes, size + 13);

	start();
	OK(cumoor_buffer_from_file(fd, 13, size, &buffer));
	ck_assert(info_of(buffer).stored && !stats().used_bytes);
	if (_i / 2) {
		ck_assert_mem_eq(acquire(NULL, buffer, CUMOOR_READ, NULL), bytes + 13, size);
		let_go(NULL, buffer, CUMOOR_READ, NULL);
	} else {
		OK(cumoor_prefetch(dev, buffer));
	}
	assert_holds(acquire(dev, buffer, CUMOOR_READ_WRITE, NULL), bytes + 13, size, NULL);
	let_go(dev, buffer, CUMOOR_READ_WRITE, NULL);
	ck_assert(!info_of(buffer).stored && !info_of(buffer).host);
	write_buffer(dev, buffer, 1, NULL);
	cumoor_buffer_unref(buffer);
	assert_file_is(fd, bytes, size + 13);
}

TEST(a_file_that_fails_leaves_the_buffer_as_it_was)
{
	unsigned char *bytes = random_bytes(SIZE, 1);
	int fd = open_data(bytes, SIZE), kept = dup(fd);
	struct cumoor_access access = { .mode = CUMOOR_READ };

	configure("CUMOOR_IO", "threads");
	configure("CUMOOR_IO_MAP", "off"); /* the bad offset is pread()'s */
	start();
	FAILS(-ENODATA, "the file has 2,097,152", cumoor_buffer_from_file(fd, 1, SIZE, &buffer));
	FAILS(-EBADF, "descriptor -1", cumoor_buffer_from_file(-1, 0, SIZE, &buffer));
	FAILS(-EINVAL, "neither", cumoor_buffer_from_file(open(".", O_RDONLY), 0, 1, &buffer));
	OK(cumoor_buffer_from_file(fd, 0, SIZE, &access.buffer));

	read_faults.bad_offset = MIB;
	OK(cumoor_prefetch(dev, access.buffer));
	FAILS(-EIO, "Input/output", cumoor_acquire(dev, &access, 1, NULL));
	ck_assert(!stats().used_bytes && !info_of(access.buffer).devices);
	read_faults.bad_offset = 0;

	write_file("other", random_bytes(SIZE, 2), SIZE);
	dup2(open("other", O_RDONLY), fd);
	FAILS(-EBADF, "has been closed", cumoor_acquire(dev, &access, 1, NULL));
	dup2(kept, fd);
	assert_holds(acquire(dev, access.buffer, CUMOOR_READ, NULL), bytes, SIZE, NULL);
}

static void rewrite(int fd, size_t size)
{
	OK(ftruncate(fd, 0));
	ck_assert_int_eq(pwrite(fd, random_bytes(size, 2), size, 0), size);
}

/* Before its first read, after an eviction, or with a prefetch under way; as long, or shorter. */
TEST_LOOP(a_rewritten_file_is_an_error_and_never_other_bytes, 3 * 2 * 2)
{
	int when = _i % 3, fd = open_data(random_bytes(SIZE, 1), SIZE);
	struct cumoor_access access = { .mode = CUMOOR_READ };
	struct cumoor_device *where;
	void *pinned;

	configure("CUMOOR_PINNED_LIMIT", "8M");
	capture_log();
	start_with_limit("2M");
	where = _i / 3 % 2 ? dev : NULL;
	OK(cumoor_buffer_from_file(fd, 0, SIZE, &access.buffer));
	if (when == 1) {
		acquire(where, access.buffer, CUMOOR_READ, NULL);
		let_go(where, access.buffer, CUMOOR_READ, NULL);
		release(alloc(SIZE, NULL), NULL);
		OK(cumoor_pinned_alloc(-1, 8 * MIB, &pinned));
		OK(cumoor_pinned_free(pinned));
	} else if (when == 2) {
		OK(cumoor_prefetch(where, access.buffer));
	}
	rewrite(fd, _i / 6 ? SIZE / 2 : SIZE);
	FAILS(-ESTALE, "rewritten", cumoor_acquire(where, &access, 1, NULL));
	FAILS(-ESTALE, "descriptor", cumoor_acquire(dev, &access, 1, NULL));
	write_buffer(dev, access.buffer, 1, NULL);
	assert_buffer(access.buffer, 1);
}

TEST(a_file_that_is_replaced_by_a_rename_still_serves)
{
	unsigned char *bytes = random_bytes(SIZE, 1);

	write_file("weights", bytes, SIZE);
	start();
	OK(cumoor_buffer_from_file(open("weights", O_RDONLY), 0, SIZE, &buffer));
	write_file("new", random_bytes(SIZE, 2), SIZE);
	OK(rename("new", "weights"));
	assert_holds(acquire(dev, buffer, CUMOOR_READ, NULL), bytes, SIZE, NULL);
}

TEST(a_write_overtakes_a_prefetch_from_a_file)
{
	int fd = open_data(random_bytes(8 * SIZE, 1), 8 * SIZE);

	start();
	for (int i = 0; i < 8; i++) {
		OK(cumoor_buffer_from_file(fd, 0, 8 * SIZE, &buffer));
		OK(cumoor_prefetch(i & 1 ? dev : NULL, buffer));
		if (i & 4) {
			write_buffer(i & 2 ? dev : NULL, buffer, i, NULL);
			assert_buffer(buffer, i);
		}
		cumoor_buffer_unref(buffer);
	}
	ck_assert_uint_eq(stats().used_bytes, 0);
}

TEST(an_acquire_waits_for_the_pinned_memory_that_a_prefetch_is_staged_in)
{
	struct cumoor_buffer *ahead, *large;
	int fd = open_data("", 0);

	capture_log();
	configure("CUMOOR_PINNED_LIMIT", "16M");
	start();
	OK(ftruncate(fd, 128 * MIB));
	OK(cumoor_buffer_from_file(fd, 0, 128 * MIB, &ahead));
	large = new_buffer(14 * MIB);
	OK(cumoor_prefetch(dev, ahead));
	write_buffer(NULL, large, 1, NULL);
	read_buffer(dev, ahead, 0, NULL);
	assert_intact(NULL);
	cumoor_buffer_unref(ahead);
	cumoor_buffer_unref(large);
}

TEST_LOOP(a_tensor_is_a_buffer_unless_its_file_has_been_rewritten, 2)
{
	const struct cumoor_tensor *tensor;
	struct cumoor_model *model;

	write_safetensors("m.safetensors",
			  "{'a':{'dtype':'U8','shape':[2],'data_offsets':[0,2]},"
			  "'none':{'dtype':'U8','shape':[0],'data_offsets':[2,2]},"
			  "'b':{'dtype':'U8','shape':[3],'data_offsets':[2,5]}}",
			  "hello", 5);
	start();
	OK(cumoor_model_open("m.safetensors", &model));
	OK(cumoor_model_find(model, "none", &tensor));
	FAILS(-EINVAL, "tensor \"none\"", cumoor_buffer_from_tensor(tensor, &buffer));
	OK(cumoor_model_find(model, "b", &tensor));
	OK(cumoor_buffer_from_tensor(tensor, &buffer));
	assert_holds(acquire(dev, buffer, CUMOOR_READ, NULL), "llo", 3, NULL);
	write_safetensors("m.safetensors", "{'c':{'dtype':'U8','shape':[2],'data_offsets':[0,2]}}",
			  random_bytes(KIB, 1), _i ? KIB : 2);
	FAILS(-ESTALE, "m.safetensors", cumoor_buffer_from_tensor(tensor, &buffer));
	cumoor_model_close(model);
}

static int fills, fill_result;

/* Acquiring another buffer here could deadlock with a thread that acquires both. */
static int expand(void *dst, size_t size, void *other)
{
	FAILS(-EDEADLK, "fill function",
	      cumoor_acquire(NULL, &(struct cumoor_access){ other, CUMOOR_READ, NULL }, 1, NULL));
	fills++;
	paint_here(dst, size, 6);
	return fill_result;
}

TEST(a_function_fills_on_demand_and_again_after_an_eviction)
{
	struct cumoor_access access = { .mode = CUMOOR_READ };
	struct cumoor_buffer *packed;
	void *pinned;

	configure("CUMOOR_PINNED_LIMIT", "8M");
	start_with_limit("2M");
	packed = new_buffer(4);
	write_buffer(NULL, packed, 6, NULL);
	acquire(NULL, packed, CUMOOR_READ, NULL);
	OK(cumoor_buffer_from_callback(SIZE, expand, packed, &access.buffer));
	fill_result = -EILSEQ;
	FAILS(-EILSEQ, "fill function", cumoor_acquire(dev, &access, 1, NULL));
	fill_result = 0;
	read_buffer(dev, access.buffer, 6, NULL);
	assert_buffer(access.buffer, 6);
	ck_assert_int_eq(fills, 2);

	release(alloc(SIZE, NULL), NULL);
	OK(cumoor_pinned_alloc(-1, 6 * MIB, &pinned));
	OK(cumoor_pinned_free(pinned));
	ck_assert(!info_of(access.buffer).devices && !info_of(access.buffer).host);
	read_buffer(dev, access.buffer, 6, NULL);
	assert_intact(NULL);
	ck_assert_int_eq(fills, 3);
}

TEST_LOOP(a_move_between_devices_is_direct_or_through_the_host, 2)
{
	struct cumoor_device *second;
	struct gate *gate;

	configure("CUMOOR_PEER", _i ? "off" : "copy");
	second = start_two_devices();
	buffer = new_buffer(SIZE);
	gate = gate_close(new_stream(false));
	delay(20000, NULL);
	write_buffer(dev, buffer, 1, NULL);
	read_buffer(second, buffer, 1, NULL);
	gate_open(gate);
	OK(cumoor_sync(second, NULL));
	ck_assert(info_of(buffer).devices == 3 && info_of(buffer).host == _i);
	ck_assert_uint_eq(moved(second, CUMOOR_PEER_TO_DEVICE), _i ? 0 : SIZE);
	ck_assert_uint_eq(moved(second, CUMOOR_HOST_TO_DEVICE), _i ? SIZE : 0);

	write_buffer(second, buffer, 2, NULL);
	ck_assert(info_of(buffer).devices == 2 && !stats().used_bytes);
	read_buffer(dev, buffer, 2, NULL);
	assert_intact(NULL);
}

TEST(a_setting_has_a_device_use_its_peers_copy_in_place)
{
	struct cumoor_device *second;
	void *ptr;

	spy_install();
	configure("CUMOOR_PEER", "share");
	second = start_two_devices();
	buffer = new_buffer(SIZE);
	delay(20000, NULL);
	write_buffer(dev, buffer, 1, NULL);
	OK(cumoor_prefetch(second, buffer));
	ptr = acquire(second, buffer, CUMOOR_READ_WRITE, NULL);
	inspect_on(second, ptr, SIZE, 1, NULL);
	paint_on(second, ptr, SIZE, 2, NULL);
	let_go(second, buffer, CUMOOR_READ_WRITE, NULL);
	ck_assert_ptr_eq(acquire(dev, buffer, CUMOOR_READ, NULL), ptr);
	inspect(ptr, SIZE, 2, NULL);
	assert_intact(NULL);
	ck_assert(!spy.copy.calls && info_of(buffer).devices == 1);
}

TEST(a_constant_is_copied_once_to_each_device)
{
	struct cumoor_device *second;

	spy_install();
	configure("CUMOOR_PEER", "share");
	second = start_two_devices();
	buffer = new_buffer(SIZE);
	write_buffer(NULL, buffer, 1, NULL);
	OK(cumoor_buffer_set_constant(buffer, true));
	for (int i = 0; i < 6; i++)
		read_buffer(i % 2 ? second : dev, buffer, 1, NULL);
	OK(cumoor_sync(second, NULL));
	assert_intact(NULL);
	ck_assert(spy.copy.calls == 2 && info_of(buffer).devices == 3 && info_of(buffer).constant);
	FAILS(-EROFS, "constant",
	      cumoor_acquire(dev, &(struct cumoor_access){ buffer, CUMOOR_WRITE, NULL }, 1, NULL));
	FAILS(-EROFS, "constant", cumoor_buffer_discard(buffer));
	OK(cumoor_buffer_set_constant(buffer, false));
	write_buffer(dev, buffer, 2, NULL);
	assert_buffer(buffer, 2);
}
