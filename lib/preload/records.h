/* SPDX-License-Identifier: MIT */
/* What the layer remembers of each thing that it has seen made, by address or by handle. */
#ifndef CUMOOR_PRELOAD_RECORDS_H
#define CUMOOR_PRELOAD_RECORDS_H

#include <pthread.h>
#include <sys/queue.h>

#include "preload/layer.h"

enum record_kind {
	DRIVER_DEVICE,	/* cuMemAlloc and its like, managed memory too */
	DRIVER_ORDERED, /* from one of the driver's pools */
	DRIVER_PINNED,
	DRIVER_REGISTERED,
	POOLED_DEVICE,
	POOLED_ORDERED,
	POOLED_PINNED,
	IMPORTED, /* another process's pool block */
	ARRAY,
	HANDLE, /* of cuMemCreate */
	MAPPING,
	GREEN,	 /* the handle of a green context; its owner is the primary one */
	CONTEXT, /* of cuCtxCreate */
};

#define KIND(kind) (1U << (kind))

struct record {
	uintptr_t start; /* or the handle */
	size_t size;	 /* 1 for a handle */
	enum record_kind kind;
	int card;
	CUcontext context; /* that it goes with, or NULL */
	struct cumoor_charge *charge;

	/* Lets go of what else it has, and must not free the memory through the driver. */
	void (*end)(struct record *record);
	void *owner; /* the pool block, the driver's pool, the physical memory or the import */
	unsigned int flags;
	unsigned int retained; /* table_take() uses one of these up, and leaves the record */
	uint64_t id;	       /* of an import */

	uint64_t serial;
	LIST_ENTRY(record) link;
};

/* Its records never overlap. Nothing else is called under its lock. */
struct table {
	pthread_mutex_t lock;
	void *tree;
	LIST_HEAD(, record) all;
	_Atomic size_t count;
};

extern struct table addresses, arrays, handles, mappings, greens, own_contexts;

/* NULL if the host has no memory. */
struct record *record_new(enum record_kind kind, int card, CUcontext context);
void record_free(struct record *record);

/*
 * Any that it overlaps stand for memory that went unseen, and are freed. False, with @record still
 * the caller's, if the host has no memory.
 */
bool table_add(struct table *table, struct record *record);

/*
 * Remove the record that starts at @start, if it is one of @kinds. This comes before the driver's
 * free, after which another thread may get the address.
 */
struct record *table_take(struct table *table, uintptr_t start, unsigned int kinds);

/* Remove any one that overlaps the range. */
struct record *table_take_within(struct table *table, uintptr_t start, size_t size);

/* After the driver's free: free a record that was taken, or put it back. Returns @result. */
CUresult table_finish(struct table *table, struct record *record, CUresult result);

/* Call @fn, under the lock, on the record that holds @address. False if there is none. */
bool table_visit(struct table *table, uintptr_t address,
		 void (*fn)(struct record *record, void *data), void *data);

/* The same, to copy it. */
bool table_find(struct table *table, uintptr_t address, struct record *copy);

/* A serial that is higher than that of every record so far. */
uint64_t records_now(void);

/* Free the records of @context that were made before @serial. */
void table_sweep(struct table *table, CUcontext context, uint64_t serial);

#endif
