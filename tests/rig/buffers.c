// SPDX-License-Identifier: MIT
#include "rig/buffers.h"

struct cumoor_buffer *new_buffer(size_t size)
{
	struct cumoor_buffer *buffer;

	OK(cumoor_buffer_create(size, &buffer));
	return buffer;
}

void *acquire(struct cumoor_device *where, struct cumoor_buffer *buffer, enum cumoor_mode mode,
	      cumoor_stream s)
{
	struct cumoor_access access = { buffer, mode, NULL };

	OK(cumoor_acquire(where, &access, 1, s));
	return access.ptr;
}

void let_go(struct cumoor_device *where, struct cumoor_buffer *buffer, enum cumoor_mode mode,
	    cumoor_stream s)
{
	OK(cumoor_release(where, &(struct cumoor_access){ buffer, mode, NULL }, 1, s));
}

void paint_on(struct cumoor_device *where, void *ptr, size_t size, uint32_t value, cumoor_stream s)
{
	kernel_device = where;
	if (where)
		paint(ptr, size, value, s);
	else
		paint_here(ptr, size, value);
	kernel_device = NULL;
}

void inspect_on(struct cumoor_device *where, const void *ptr, size_t size, uint32_t value,
		cumoor_stream s)
{
	kernel_device = where;
	if (where)
		inspect(ptr, size, value, s);
	else
		inspect_here(ptr, size, value);
	kernel_device = NULL;
}

void write_buffer(struct cumoor_device *where, struct cumoor_buffer *buffer, uint32_t value,
		  cumoor_stream s)
{
	paint_on(where, acquire(where, buffer, CUMOOR_OVERWRITE, s), info_of(buffer).size, value,
		 s);
	let_go(where, buffer, CUMOOR_OVERWRITE, s);
}

void read_buffer(struct cumoor_device *where, struct cumoor_buffer *buffer, uint32_t value,
		 cumoor_stream s)
{
	inspect_on(where, acquire(where, buffer, CUMOOR_READ, s), info_of(buffer).size, value, s);
	let_go(where, buffer, CUMOOR_READ, s);
}

void assert_buffer(struct cumoor_buffer *buffer, uint32_t value)
{
	read_buffer(NULL, buffer, value, NULL);
	ck_assert_msg(!damage_seen(), "a buffer had the wrong contents");
}

struct cumoor_buffer_info info_of(struct cumoor_buffer *buffer)
{
	struct cumoor_buffer_info info = { .struct_size = sizeof(info) };

	OK(cumoor_buffer_info(buffer, &info));
	return info;
}

uint64_t moved(struct cumoor_device *where, enum cumoor_direction direction)
{
	struct cumoor_stats all = { .struct_size = sizeof(all) };

	OK(cumoor_stats_get(where, &all));
	return all.traffic[direction].bytes;
}

bool drains(struct cumoor_device *where, cumoor_stream s)
{
	const struct cumoor_platform *table;
	void *context;

	OK(cumoor_device_platform(where, &table, &context));
	for (int tries = 0; tries < 100 && table->stream_query(context, s); tries++)
		usleep(1000);
	gates_check();
	return !table->stream_query(context, s);
}
