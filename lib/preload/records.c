// SPDX-License-Identifier: MIT
#include "preload/records.h"

#include <search.h>
#include <stdlib.h>

struct table addresses = { .lock = PTHREAD_MUTEX_INITIALIZER };
struct table arrays = { .lock = PTHREAD_MUTEX_INITIALIZER };
struct table handles = { .lock = PTHREAD_MUTEX_INITIALIZER };
struct table mappings = { .lock = PTHREAD_MUTEX_INITIALIZER };
struct table greens = { .lock = PTHREAD_MUTEX_INITIALIZER };
struct table own_contexts = { .lock = PTHREAD_MUTEX_INITIALIZER };

static _Atomic uint64_t serial = 1;

uint64_t records_now(void)
{
	return ++serial;
}

struct record *record_new(enum record_kind kind, int card, CUcontext context)
{
	struct record *record = malloc(sizeof(*record));

	if (record)
		*record = (struct record){
			.kind = kind, .card = card, .context = context, .size = 1, .serial = serial
		};
	return record;
}

void record_free(struct record *record)
{
	if (record->end)
		record->end(record);
	cumoor.charge_destroy(record->charge);
	free(record);
}

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
	const struct record *a = left, *b = right;

	if (a->start < b->start)
		return b->start - a->start < a->size ? 0 : -1;
	return a->start - b->start < b->size ? 0 : 1;
}

static struct record *find(struct table *table, uintptr_t start, size_t size)
{
	struct record key = { .start = start, .size = size };
	struct record **node = tfind(&key, &table->tree, compare);

	return node ? *node : NULL;
}

static void unlink_record(struct table *table, struct record *record)
{
	tdelete(record, &table->tree, compare);
	LIST_REMOVE(record, link);
	table->count--;
}

bool table_add(struct table *table, struct record *record)
{
	for (;;) {
		struct record **node, *found;

		pthread_mutex_lock(&table->lock);
		node = tsearch(record, &table->tree, compare);
		found = node ? *node : NULL;
		if (found == record) {
			LIST_INSERT_HEAD(&table->all, record, link);
			table->count++;
		} else if (found) {
			unlink_record(table, found);
		}
		pthread_mutex_unlock(&table->lock);
		if (!found || found == record)
			return found;
		record_free(found);
	}
}

struct record *table_take(struct table *table, uintptr_t start, unsigned int kinds)
{
	struct record *record;

	pthread_mutex_lock(&table->lock);
	record = find(table, start, 1);
	if (record && (record->start != start || !(kinds & KIND(record->kind))))
		record = NULL;
	if (record && record->retained) {
		record->retained--;
		record = NULL;
	}
	if (record)
		unlink_record(table, record);
	pthread_mutex_unlock(&table->lock);
	return record;
}

struct record *table_take_within(struct table *table, uintptr_t start, size_t size)
{
	struct record *record;

	pthread_mutex_lock(&table->lock);
	record = find(table, start, size);
	if (record)
		unlink_record(table, record);
	pthread_mutex_unlock(&table->lock);
	return record;
}

/* A record that cannot go back is dropped whole, since its memory is still in use. */
CUresult table_finish(struct table *table, struct record *record, CUresult result)
{
	if (record && !result)
		record_free(record);
	else if (record && !table_add(table, record))
		free(record);
	return result;
}

bool table_visit(struct table *table, uintptr_t address,
		 void (*fn)(struct record *record, void *data), void *data)
{
	struct record *record;

	if (!table->count)
		return false;
	pthread_mutex_lock(&table->lock);
	record = find(table, address, 1);
	if (record)
		fn(record, data);
	pthread_mutex_unlock(&table->lock);
	return record;
}

static void copy_out(struct record *record, void *copy)
{
	*(struct record *)copy = *record;
}

bool table_find(struct table *table, uintptr_t address, struct record *copy)
{
	return table_visit(table, address, copy_out, copy);
}

void table_sweep(struct table *table, CUcontext context, uint64_t before)
{
	LIST_HEAD(, record) gone = { NULL };
	struct record *record, *next;

	pthread_mutex_lock(&table->lock);
	for (record = LIST_FIRST(&table->all); record; record = next) {
		next = LIST_NEXT(record, link);
		if (record->context == context && record->serial < before) {
			unlink_record(table, record);
			LIST_INSERT_HEAD(&gone, record, link);
		}
	}
	pthread_mutex_unlock(&table->lock);
	for (record = LIST_FIRST(&gone); record; record = next) {
		next = LIST_NEXT(record, link);
		record_free(record);
	}
}
