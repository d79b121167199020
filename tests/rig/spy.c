// SPDX-License-Identifier: MIT
#include "rig/spy.h"

struct spy spy;

static const struct cumoor_platform *real;

static int verdict(struct spied *op)
{
	unsigned int left = op->fail_in;

	op->calls++;
	while (left && !atomic_compare_exchange_weak(&op->fail_in, &left, left - 1))
		;
	if (left != 1 && !op->fail_always)
		return 0;
	return op->error ? op->error : -EIO;
}

/* Pass the call on, unless it is to fail. */
#define PASS(op, ...)                                \
	({                                           \
		int err_ = verdict(&spy.op);         \
		err_ ? err_ : real->op(__VA_ARGS__); \
	})

static int tally(atomic_int *count, int change, int err)
{
	*count += err ? 0 : change;
	return err;
}

static int spy_describe(int ordinal, struct cumoor_device_info *info)
{
	int err = real->describe(ordinal, info);

	if (spy.no_virtual_memory)
		info->granularity = 0;
	return err;
}

static int spy_available(void *ctx, uint64_t *bytes)
{
	return PASS(available, ctx, bytes);
}

static int spy_region_alloc(void *ctx, size_t size, void **ptr)
{
	return PASS(region_alloc, ctx, size, ptr);
}

static int spy_host_register(void *ctx, void *ptr, size_t size)
{
	if (spy.largest_register && size > spy.largest_register)
		return -EINVAL;
	return tally(&spy.registrations, 1, PASS(host_register, ctx, ptr, size));
}

static int spy_host_unregister(void *ctx, void *ptr)
{
	return tally(&spy.registrations, -1, real->host_unregister(ctx, ptr));
}

static int spy_stream_create(void *ctx, bool urgent, cumoor_stream *s)
{
	return PASS(stream_create, ctx, urgent, s);
}

static int spy_stream_wait(void *ctx, cumoor_stream s, void *event)
{
	return spy.drop_waits ? 0 : PASS(stream_wait, ctx, s, event);
}

static int spy_event_create(void *ctx, void **event)
{
	return PASS(event_create, ctx, event);
}

static int spy_event_record(void *ctx, void *event, cumoor_stream s)
{
	return PASS(event_record, ctx, event, s);
}

static int spy_copy(void *ctx, void *dst, const void *src, size_t size, cumoor_stream s)
{
	return PASS(copy, ctx, dst, src, size, s);
}

static int spy_scatter(void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s)
{
	return PASS(scatter, ctx, pieces, count, s);
}

static int spy_address_reserve(void *ctx, size_t size, void **ptr)
{
	return PASS(address_reserve, ctx, size, ptr);
}

static int spy_page_create(void *ctx, size_t size, int host_node, uint64_t *page)
{
	return tally(&spy.pages, 1, PASS(page_create, ctx, size, host_node, page));
}

static int spy_page_release(void *ctx, uint64_t page)
{
	return tally(&spy.pages, -1, real->page_release(ctx, page));
}

static int spy_page_map(void *ctx, void *ptr, size_t size, uint64_t page)
{
	return PASS(page_map, ctx, ptr, size, page);
}

static int spy_page_access(void *ctx, void *ptr, size_t size)
{
	return PASS(page_access, ctx, ptr, size);
}

static int spy_page_unmap(void *ctx, void *ptr, size_t size)
{
	int err = real->page_unmap(ctx, ptr, size);

	spy.refused_unmaps += err != 0;
	return err;
}

void spy_install(void)
{
	struct cumoor_platform table;

	OK(cumoor_platform_find(getenv("CUMOOR_PLATFORM"), &real));
	table = *real;
	table.name = "spy";
	table.describe = spy_describe;
	table.available = spy_available;
	table.region_alloc = spy_region_alloc;
	table.host_register = spy_host_register;
	table.host_unregister = spy_host_unregister;
	table.stream_create = spy_stream_create;
	table.stream_wait = spy_stream_wait;
	table.event_create = spy_event_create;
	table.event_record = spy_event_record;
	table.copy = spy_copy;
	table.scatter = spy_scatter;
	table.address_reserve = spy_address_reserve;
	table.page_create = spy_page_create;
	table.page_release = spy_page_release;
	table.page_map = spy_page_map;
	table.page_access = spy_page_access;
	table.page_unmap = spy_page_unmap;
	OK(cumoor_platform_register(&table));
	configure("CUMOOR_PLATFORM", "spy");
}
