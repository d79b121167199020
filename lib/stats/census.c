// SPDX-License-Identifier: MIT
#include "stats/census.h"

#include <stdio.h>
#include <string.h>

#include "memory/charge.h"

static void rank_by_size(struct tally *largest, struct tally block)
{
	size_t place = CUMOOR_STATS_BLOCKS;

	while (place && largest[place - 1].bytes < block.bytes)
		place--;
	if (place == CUMOOR_STATS_BLOCKS)
		return;
	memmove(&largest[place + 1], &largest[place],
		(CUMOOR_STATS_BLOCKS - 1 - place) * sizeof(*largest));
	largest[place] = block;
}

/* A @block of the size that was asked for, which takes up @rounded. */
static void count(struct census *census, struct tally block, uint64_t rounded)
{
	census->tags[block.tag].tag = block.tag;
	census->tags[block.tag].bytes += rounded;
	census->tags[block.tag].blocks++;
	census->sum.bytes += rounded;
	census->sum.blocks++;
	rank_by_size(census->largest, block);
}

static int count_region(const struct arena_region *region, void *data)
{
	for (const struct block *b = &region->first; b; b = b->next)
		if (b->state == BLOCK_LIVE)
			count(data, (struct tally){ b->tag, b->size - b->slack, 1, b->born },
			      b->size);
	return 0;
}

static void count_charges(struct memory *memory, struct census *census)
{
	const struct cumoor_charge *c;

	mutex_lock(&memory->lock);
	list_for_each(c, &memory->outside.charges, link)
		if (c->used && c->kind != CUMOOR_CHARGE_MANAGED)
			count(census, (struct tally){ c->tag, c->used, 1, c->born }, c->used);
	mutex_unlock(&memory->lock);
}

static int larger_first(const void *a, const void *b)
{
	return compare_u64(((const struct tally *)b)->bytes, ((const struct tally *)a)->bytes);
}

/* Either may be NULL. */
static void take(struct account *account, struct memory *charged, struct census *census)
{
	memset(census, 0, sizeof(*census));
	if (account)
		regions_walk(account, count_region, census);
	if (charged)
		count_charges(charged, census);
	qsort(census->tags, tag_count, sizeof(census->tags[0]), larger_first);
}

void census_take(struct account *account, struct census *census)
{
	take(account, NULL, census);
}

void census_take_joint(struct memory *memory, struct census *census)
{
	take(account_over(memory), memory, census);
}

struct short_text memory_place(const struct memory *memory)
{
	struct short_text text = { "in the pinned pools" };

	if (memory->dev)
		snprintf(text.s, sizeof(text.s), "on device %d", memory->dev->index);
	return text;
}
