// SPDX-License-Identifier: MIT
#include "rig/spy.h"

#include <sys/wait.h>

#include "rig/heap.h"
#include "rig/kernel.h"

#define DAMAGED 42

struct spy spy;

static const struct cumoor_platform *real;

static int verdict(struct spied *op)
{
	bool any = spied_fails(&spy.any);

	if (!spied_fails(op) && !any)
		return 0;
	return op->error ? op->error : spy.any.error ? spy.any.error : -EIO;
}

/* Pass the call on, unless it is to fail. */
#define PASS(op, ...)                                \
	({                                           \
		int err_ = verdict(&spy.op);         \
		err_ ? err_ : real->op(__VA_ARGS__); \
	})

/* A driver fails these only to report an earlier fault, after which nothing runs or is held. */
#define LATE(op, ...) late(&spy.op, real->op(__VA_ARGS__))

static int late(struct spied *op, int err)
{
	return err ? err : verdict(op);
}

#define WRAP(how, op, parameters, ...)       \
	static int spy_##op parameters       \
	{                                    \
		return how(op, __VA_ARGS__); \
	}

WRAP(PASS, init, (int *devices), devices)
WRAP(PASS, open, (int ordinal, void **ctx), ordinal, ctx)
WRAP(PASS, available, (void *ctx, uint64_t *bytes), ctx, bytes)
WRAP(PASS, region_alloc, (void *ctx, size_t size, void **ptr), ctx, size, ptr)
WRAP(LATE, region_free, (void *ctx, void *ptr), ctx, ptr)
WRAP(PASS, classify, (void *ctx, const void *ptr, enum cumoor_memory *kind), ctx, ptr, kind)
WRAP(PASS, stream_create, (void *ctx, bool urgent, cumoor_stream *s), ctx, urgent, s)
WRAP(LATE, stream_destroy, (void *ctx, cumoor_stream s), ctx, s)
WRAP(PASS, stream_id, (void *ctx, cumoor_stream s, uint64_t *id), ctx, s, id)
WRAP(PASS, stream_capture, (void *ctx, cumoor_stream s, uint64_t *id), ctx, s, id)
WRAP(LATE, stream_sync, (void *ctx, cumoor_stream s), ctx, s)
WRAP(PASS, stream_call, (void *ctx, cumoor_stream s, void (*fn)(void *data), void *data), ctx, s,
     fn, data)
WRAP(PASS, event_create, (void *ctx, void **event), ctx, event)
WRAP(PASS, event_record, (void *ctx, void *event, cumoor_stream s), ctx, event, s)
WRAP(PASS, event_record_all, (void *ctx, void *event), ctx, event)
WRAP(PASS, release, (void *ctx), ctx)
WRAP(PASS, event_query, (void *ctx, void *event), ctx, event)
WRAP(LATE, event_sync, (void *ctx, void *event), ctx, event)
WRAP(PASS, copy, (void *ctx, void *dst, const void *src, size_t size, cumoor_stream s), ctx, dst,
     src, size, s)
WRAP(PASS, fill, (void *ctx, void *dst, uint8_t value, size_t size, cumoor_stream s), ctx, dst,
     value, size, s)
WRAP(PASS, address_reserve, (void *ctx, size_t size, void **ptr), ctx, size, ptr)
WRAP(LATE, address_free, (void *ctx, void *ptr, size_t size), ctx, ptr, size)
WRAP(PASS, page_map, (void *ctx, void *ptr, size_t size, uint64_t page), ctx, ptr, size, page)
WRAP(PASS, page_access, (void *ctx, void *ptr, size_t size), ctx, ptr, size)
WRAP(PASS, page_export, (void *ctx, uint64_t page, int *fd), ctx, page, fd)
WRAP(PASS, page_import, (void *ctx, int fd, uint64_t *page), ctx, fd, page)
WRAP(PASS, peer_enable, (void *ctx, void *owner_ctx), ctx, owner_ctx)
WRAP(PASS, scatter, (void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s),
     ctx, pieces, count, s)
WRAP(PASS, graph_begin, (void *ctx, cumoor_stream s), ctx, s)
WRAP(PASS, graph_launch, (void *ctx, void *graph, cumoor_stream s), ctx, graph, s)
WRAP(LATE, graph_destroy, (void *ctx, void *graph), ctx, graph)
WRAP(PASS, stamp_create, (void *ctx, void **event), ctx, event)
WRAP(PASS, stamp_elapsed, (void *ctx, void *from, void *to, uint64_t *ns), ctx, from, to, ns)
WRAP(PASS, within, (void *ctx, int (*fn)(void *data), void *data), ctx, fn, data)
WRAP(PASS, add,
     (void *ctx, void *dst, const void *src, size_t count, enum cumoor_float type, cumoor_stream s),
     ctx, dst, src, count, type, s)

static int tally(atomic_int *count, int change, int err)
{
	*count += err ? 0 : change;
	return err;
}

static int spy_describe(int ordinal, struct cumoor_device_info *info)
{
	int err = PASS(describe, ordinal, info);

	if (spy.no_virtual_memory)
		info->granularity = 0;
	return err;
}

static int spy_host_register(void *ctx, void *ptr, size_t size)
{
	if (spy.largest_register && size > spy.largest_register)
		return -EINVAL;
	return tally(&spy.registrations, 1, PASS(host_register, ctx, ptr, size));
}

static int spy_host_unregister(void *ctx, void *ptr)
{
	return late(&spy.host_unregister,
		    tally(&spy.registrations, -1, real->host_unregister(ctx, ptr)));
}

static int spy_stream_query(void *ctx, cumoor_stream s)
{
	void (*before)(void) = spy.before_query ? atomic_exchange(&spy.before_query, NULL) : NULL;

	if (before)
		before();
	return PASS(stream_query, ctx, s);
}

static int spy_stream_wait(void *ctx, cumoor_stream s, void *event)
{
	return spy.drop_waits ? 0 : PASS(stream_wait, ctx, s, event);
}

static int spy_page_create(void *ctx, size_t size, int host_node, uint64_t *page)
{
	return tally(&spy.pages, 1, PASS(page_create, ctx, size, host_node, page));
}

static int spy_page_release(void *ctx, uint64_t page)
{
	return late(&spy.page_release, tally(&spy.pages, -1, real->page_release(ctx, page)));
}

static int spy_page_unmap(void *ctx, void *ptr, size_t size)
{
	int err = real->page_unmap(ctx, ptr, size);

	spy.refused_unmaps += err != 0;
	return late(&spy.page_unmap, err);
}

/* A driver that fails this call, on the right thread and stream, has still ended the capture. */
static int spy_graph_end(void *ctx, cumoor_stream s, void **graph)
{
	int ended = real->graph_end(ctx, s, graph), err = late(&spy.graph_end, ended);

	if (err && !ended)
		real->graph_destroy(ctx, *graph);
	return err;
}

#define WRAPPER(op) spy_##op,

void spy_install(void)
{
	/* Without names, so that the compiler tells of an operation that is missing. */
	struct cumoor_platform chosen = { sizeof(chosen), "spy", OPERATIONS(WRAPPER) };

	OK(cumoor_platform_find(getenv("CUMOOR_PLATFORM"), &real));
	for (size_t at = offsetof(struct cumoor_platform, init); at < sizeof(chosen);
	     at += sizeof(void *))
		if (!memcmp((const char *)real + at, &(void *){ NULL }, sizeof(void *)))
			memset((char *)&chosen + at, 0, sizeof(void *));
	OK(cumoor_platform_register(&chosen));
	configure("CUMOOR_PLATFORM", "spy");
}

static void (*reckless_run)(uint64_t seed);
static uint64_t reckless_seed;

static void run_without_waits(void)
{
	ck_assert(freopen("/dev/null", "w", stderr));
	spy_install();
	spy.drop_waits = true;
	reckless_run(reckless_seed);
	_exit(damage_seen() ? DAMAGED : 0);
}

void assert_damage_without_waits(void (*run)(uint64_t seed), uint64_t seed)
{
	int status;

	if (sanitized())
		skip("it races on purpose");
	reckless_run = run;
	reckless_seed = seed;
	status = run_in_child(run_without_waits);
	/* A page that was taken too early may also be unmapped under its last user. */
	ck_assert_msg(WIFEXITED(status) ? WEXITSTATUS(status) == DAMAGED
					: WTERMSIG(status) == SIGSEGV,
		      "status %#x", status);
}
