// SPDX-License-Identifier: MIT
#include "trace/holders.h"

#include <search.h>
#include <string.h>

#define MAX_HOLDERS 8192

static int by_name(const void *left, const void *right)
{
	const struct holder *a = left, *b = right;

	return strcmp(a->place, b->place) ?: strcmp(a->tag, b->tag);
}

static struct holder *holder_named(struct holders *holders, const struct trace_note *note)
{
	struct holder key = { .place = note->place, .tag = *note->place ? "" : note->tag };
	struct holder *holder, **node = tfind(&key, &holders->tree, by_name);

	if (node || holders->count == MAX_HOLDERS)
		return node ? *node : &holders->rest;
	holder = allocate(1, sizeof(*holder));
	*holder = key;
	if (!tsearch(holder, &holders->tree, by_name))
		die("out of host memory");
	holders->ranked[holders->count++] = holder;
	return holder;
}

struct holder *holder_of(struct holders *holders, const struct trace *trace, size_t i)
{
	struct holder **holder = &holders->of_block[trace->events[i].block];

	if (trace->events[i].kind == 'a')
		*holder = holder_named(holders, &trace->notes[i]);
	return *holder;
}

static void count_event(struct holder *holder, const struct trace *trace, size_t i)
{
	const struct trace_event *event = &trace->events[i];

	if (event->kind == 'a') {
		holder->bytes += event->size;
		holder->blocks++;
		holder->allocated += event->size;
		holder->last_allocation = trace->first + i;
	} else if (event->kind == 'f') {
		holder->bytes -= event->size;
		holder->blocks--;
	}
	holder->most = larger(holder->most, holder->bytes);
	if (trace->first + i <= trace->total.peak_event) {
		holder->at_peak = holder->bytes;
		holder->peak_blocks = holder->blocks;
	}
}

static int most_first(const void *left, const void *right)
{
	const struct holder *a = *(struct holder *const *)left, *b = *(struct holder *const *)right;

	return (a->most < b->most) - (a->most > b->most) ?: by_name(a, b);
}

/*
 * What is replaced least often lies lowest, and of that, what stops growing first. So weights make
 * a floor, and a leak a clean slope on it.
 */
static bool lies_below(const struct holder *a, const struct holder *b)
{
	uint64_t turns = a->allocated / larger(a->most, 1);
	uint64_t their_turns = b->allocated / larger(b->most, 1);

	return turns != their_turns ? turns < their_turns : a->last_allocation < b->last_allocation;
}

static size_t layer_of(const struct holders *holders, size_t rank, size_t layers)
{
	size_t below = 0;

	for (size_t i = 0; i < smaller(layers, holders->count); i++)
		below += lies_below(holders->ranked[i], holders->ranked[rank]);
	return below;
}

void holders_find(struct holders *holders, struct trace *trace, size_t layers)
{
	*holders = (struct holders){
		.ranked = allocate(MAX_HOLDERS, sizeof(struct holder *)),
		.of_block = allocate(trace->total.blocks, sizeof(struct holder *)),
		.rest.layer = layers,
	};
	for_each_window(trace)
		for (size_t i = 0; i < trace->count; i++)
			count_event(holder_of(holders, trace, i), trace, i);
	qsort(holders->ranked, holders->count, sizeof(struct holder *), most_first);
	for (size_t i = 0; i < holders->count; i++)
		holders->ranked[i]->layer = i < layers ? layer_of(holders, i, layers) : layers;
}

void holders_free(struct holders *holders)
{
	tdestroy(holders->tree, free);
	free(holders->ranked);
	free(holders->of_block);
}
