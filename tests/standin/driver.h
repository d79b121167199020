/* SPDX-License-Identifier: MIT */
/* What the stand-in's files share. One lock guards it all, and every function here needs it. */
#ifndef CUMOOR_STANDIN_DRIVER_H
#define CUMOOR_STANDIN_DRIVER_H

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "standin.h"

#define MIB ((size_t)1 << 20)
#define GRANULE (2 * MIB)
#define POOL_CHUNK (32 * MIB) /* by which pools and graphs' memory grow */
#define HOST (-1)	      /* in place of a card */

extern __attribute__((visibility("default"))) struct standin standin;

static inline size_t round_up(size_t size, size_t unit)
{
	return (size + unit - 1) / unit * unit;
}

#define TRY(call)                        \
	do {                             \
		CUresult tried = (call); \
		if (tried)               \
			return tried;    \
	} while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* init.c */
extern atomic_bool initialised;
extern pthread_mutex_t lock;

/* In each call that makes or queues something, before it has any effect. */
CUresult failure_if_due(void);

static inline void unlock(const int *unused)
{
	pthread_mutex_unlock(&lock);
}

/* Begin a call. The lock is held until it returns, except while it waits. */
#define ENTER()                                                       \
	TRY(initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED); \
	__attribute__((cleanup(unlock), unused)) const int held = pthread_mutex_lock(&lock)

/* The same, for a call that needs a current context, which is then `ctx`. */
#define ENTER_CONTEXT() \
	CUcontext ctx;  \
	ENTER();        \
	TRY(context_get(&ctx))

/* handle.c. Every object begins with this. None is ever freed, so that a stale use can be told. */
struct handle {
	struct handle *next;
	CUcontext ctx; /* that it dies with, if any */
	size_t bytes;  /* that it holds of that context's card */
	bool dead;
};

void *handle_new(size_t size, CUcontext ctx);
CUresult handle_check(const void *object);
CUresult handle_destroy(void *object);
void handles_destroy(CUcontext ctx);

/* device.c */
CUresult card_check(int card);
CUresult card_charge(int card, size_t bytes);
void card_refund(int card, size_t bytes);

/* context.c */
struct CUctx_st {
	struct handle handle;
	int card;
	unsigned long long id;
	unsigned int retains, peers, flags;
	bool green;
	CUstream streams; /* all that it has had since it started */
	CUstream legacy;
	CUstream fences; /* where cuCtxRecordEvent() waits for the others */
};

CUresult context_get(CUcontext *ctx);

/* work/queue.c */
struct work {
	struct work *next;
	void (*run)(const struct work *work);
	void *object;
	CUhostFn function;
	CUdeviceptr dst, src;
	uint64_t amount;
};

struct CUstream_st {
	struct handle handle;
	CUstream next;
	unsigned long long id;
	bool blocking; /* it takes turns with the legacy stream */
	pid_t thread;  /* whose own stream it is, or 0 */
	CUgraph capture;
	struct work *first, *last;
	uint64_t queued, done;
};

struct work *work_new(struct work work);
void queue_add(CUstream s, struct work work);
void queue_add_wait(CUstream s, CUstream other, uint64_t point);
void queue_wait(CUstream s, uint64_t point);
void queues_wait(CUcontext ctx);

/* work/stream.c */
CUstream stream_new(CUcontext ctx, bool blocking);

/* Replace a default stream's name with the stream. To use it, the captures must allow that too. */
CUresult stream_get(CUstream *s);
CUresult stream_use(CUstream *s);

/* Queue @work in the driver's order, or record it in a capture. Empty work only takes its turn. */
void stream_submit(CUstream s, struct work work);

/* work/capture.c */
struct CUgraph_st {
	struct handle handle;
	CUgraph next; /* of those being captured */
	CUstream origin;
	CUstreamCaptureMode mode;
	pid_t thread;
	cuuint64_t id;
	bool ruined;
	struct work *first, **end;
};

/* For a call that is unsafe beside a capture, unless the modes allow it. */
CUresult capture_check_unsafe(void);

/* For a call that waits for the whole of @ctx, which no mode allows. */
CUresult capture_check_context(CUcontext ctx);

CUresult capture_ruin(CUgraph capture, CUresult result);
CUgraph capture_blocking_legacy(CUstream s);
void capture_stop(CUgraph capture);

/* memory/range.c */
struct backing {
	int fd, card, refs;
	size_t size, charged;
	char *bytes;
};

enum kind {
	PLAIN,
	IMPORTED, /* by classic IPC */
	POOLED,
	GRAPH,
	MAPPED,
	MANAGED,
	PINNED,
	REGISTERED,
	RESERVED, /* addresses, under those that are mapped */
};

struct range {
	struct range *next;
	enum kind kind;
	CUdeviceptr base;
	size_t size;
	int card;
	CUcontext ctx;		 /* that it dies with, if any */
	struct backing *backing; /* NULL if the CPU can reach it at its address */
	CUmemoryPool pool;
	unsigned long long id;
	unsigned int access; /* a bit for each card that may reach mapped pages */
	unsigned int opens;  /* of an import */
	bool freed;	     /* though queued work may still use it */
	bool sync_memops;
};

extern struct range *ranges;

/* It takes over @fd, or makes a file if that is negative. The card is charged @charged bytes. */
CUresult backing_new(int fd, size_t size, int card, size_t charged, struct backing **backing);
void backing_put(struct backing *backing);

/* It takes over the reference to the backing, and finds addresses unless @range has a base. */
struct range *range_add(struct range range);
void range_remove(struct range *range);
void ranges_remove(CUcontext ctx);
struct range *range_find(CUdeviceptr ptr);
struct range *reservation_find(CUdeviceptr ptr);

/* memory/pool.c */
void pools_release(void);
void pool_free(struct range *range);

/* work/graph.c */
CUgraph graph_new(void);
void graph_add(CUgraph graph, struct work work);
CUresult graph_alloc(CUgraph graph, int card, size_t size, CUdeviceptr *ptr);
CUresult graph_free(CUstream s, struct range *range);

/* work/kernel.c */
CUresult stacks_grow(CUcontext ctx);

/* memory/copy.c */

/* Where the bytes at @ptr are; or NULL, which is a fault. It cuts @size to those that lie together.
 */
char *bytes_at(CUdeviceptr ptr, bool pageable, size_t *size);

CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s, bool synchronous);
CUresult copy_in(CUdeviceptr dst, const void *src, size_t size, CUstream s, bool synchronous);
CUresult copy_out(void *dst, CUdeviceptr src, size_t size, CUstream s, bool synchronous);

#endif
