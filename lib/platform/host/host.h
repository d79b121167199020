/* SPDX-License-Identifier: MIT */
/*
 * The host platform: a model of a GPU that is strict enough to show ordering mistakes. Streams are
 * threads, and pages are memfd pages mapped into reserved address space.
 */
#ifndef CUMOOR_PLATFORM_HOST_HOST_H
#define CUMOOR_PLATFORM_HOST_HOST_H

#include <stdatomic.h>

#include "cumoor.h"
#include "sys/lock.h"

struct host_device {
	bool opened;
	int ordinal;
	int memfd;
	_Atomic uint64_t *used; /* by every process that shares it */
	uint64_t next_offset;	/* in memfd; never reused */
	struct host_stream *legacy;
	struct host_queue *joiner; /* waits for the other queues, on behalf of an event */
};

static inline void unlock_pointee(struct mutex **mutex)
{
	mutex_unlock(*mutex);
}

/* Hold the file's `lock` until the enclosing block ends. */
#define LOCK_SCOPE()                                                                  \
	__attribute__((cleanup(unlock_pointee), unused)) struct mutex *held_ = &lock; \
	mutex_lock(&lock)

/* -EIO for the calls that CUMOOR_HOST_FAIL picks, else 0. */
int host_chance_failure(void);

/* Sleep for as long as CUMOOR_HOST_SEED picks. */
void host_chance_delay(void);

/* float.c */
void floats_add(void *dst, const void *src, size_t count, enum cumoor_float type);

/* memory.c */
int host_available(void *ctx, uint64_t *bytes);
int host_region_alloc(void *ctx, size_t size, void **ptr);
int host_region_free(void *ctx, void *ptr);
int host_host_register(void *ctx, void *ptr, size_t size);
int host_host_unregister(void *ctx, void *ptr);
int host_classify(void *ctx, const void *ptr, enum cumoor_memory *kind);
int host_address_reserve(void *ctx, size_t size, void **ptr);
int host_address_free(void *ctx, void *ptr, size_t size);
int host_page_create(void *ctx, size_t size, int host_node, uint64_t *page);
int host_page_release(void *ctx, uint64_t page);
int host_page_map(void *ctx, void *ptr, size_t size, uint64_t page);
int host_page_access(void *ctx, void *ptr, size_t size);
int host_page_unmap(void *ctx, void *ptr, size_t size);
int host_page_export(void *ctx, uint64_t page, int *fd);
int host_page_import(void *ctx, int fd, uint64_t *page);

/* stream.c */
int host_stream_create(void *ctx, bool urgent, cumoor_stream *s);
int host_stream_destroy(void *ctx, cumoor_stream s);
int host_stream_id(void *ctx, cumoor_stream s, uint64_t *id);
int host_stream_capture(void *ctx, cumoor_stream s, uint64_t *id);
int host_stream_query(void *ctx, cumoor_stream s);
int host_stream_sync(void *ctx, cumoor_stream s);
int host_stream_wait(void *ctx, cumoor_stream s, void *event);
int host_stream_call(void *ctx, cumoor_stream s, void (*fn)(void *data), void *data);
int host_event_create(void *ctx, void **event);
int host_event_record(void *ctx, void *event, cumoor_stream s);
int host_event_record_all(void *ctx, void *event);
int host_event_query(void *ctx, void *event);
int host_event_sync(void *ctx, void *event);
int host_stamp_create(void *ctx, void **event);
int host_stamp_elapsed(void *ctx, void *from, void *to, uint64_t *ns);
int host_add(void *ctx, void *dst, const void *src, size_t count, enum cumoor_float type,
	     cumoor_stream s);
int host_copy(void *ctx, void *dst, const void *src, size_t size, cumoor_stream s);
int host_fill(void *ctx, void *dst, uint8_t value, size_t size, cumoor_stream s);
int host_scatter(void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s);
int host_graph_begin(void *ctx, cumoor_stream s);
int host_graph_end(void *ctx, cumoor_stream s, void **graph);
int host_graph_launch(void *ctx, void *graph, cumoor_stream s);
int host_graph_destroy(void *ctx, void *graph);

#endif
