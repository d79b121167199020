// SPDX-License-Identifier: MIT
#include "stats/census.h"

#include <stdio.h>
#include <string.h>

#include "memory/charge.h"

/* Too large for a caller's stack. The lock comes before the pools'. */
static struct mutex places_lock;
static struct {
	uint64_t bytes, blocks;
} by_place[MAX_PLACES];

static void rank_by_size(struct tally *largest, size_t room, struct tally tally)
{
	size_t rank = room;

	while (rank && largest[rank - 1].bytes < tally.bytes)
		rank--;
	if (rank == room)
		return;
	memmove(&largest[rank + 1], &largest[rank], (room - 1 - rank) * sizeof(*largest));
	largest[rank] = tally;
}

/* A @block of the size that was asked for, which takes up @rounded. */
static void count(struct census *census, struct tally block, uint64_t rounded)
{
	census->tags[block.tag].tag = block.tag;
	census->tags[block.tag].bytes += rounded;
	census->tags[block.tag].blocks++;
	by_place[block.place].bytes += rounded;
	by_place[block.place].blocks++;
	census->sum.bytes += rounded;
	census->sum.blocks++;
	rank_by_size(census->largest, CUMOOR_STATS_BLOCKS, block);
}

static int count_region(const struct arena_region *region, void *data)
{
	for (const struct block *b = &region->first; b; b = b->next)
		if (b->state == BLOCK_LIVE)
			count(data,
			      (struct tally){ b->tag, b->place, b->size - b->slack, 1, b->born },
			      b->size);
	return 0;
}

static void count_charges(struct memory *memory, struct census *census)
{
	const struct cumoor_charge *c;

	mutex_lock(&memory->lock);
	list_for_each(c, &memory->outside.charges, link)
		if (c->used && c->kind != CUMOOR_CHARGE_MANAGED)
			count(census, (struct tally){ c->tag, c->place, c->used, 1, c->born },
			      c->used);
	mutex_unlock(&memory->lock);
}

static int larger_first(const void *a, const void *b)
{
	return compare_u64(((const struct tally *)b)->bytes, ((const struct tally *)a)->bytes);
}

static void rank_places(struct census *census)
{
	unsigned int count = place_count;

	assert_held(&places_lock);
	for (unsigned int i = NO_PLACE + 1; i < count; i++)
		rank_by_size(census->places, CUMOOR_STATS_PLACES,
			     (struct tally){ 0, i, by_place[i].bytes, by_place[i].blocks, 0 });
	memset(by_place, 0, count * sizeof(*by_place));
}

/* Either may be NULL. */
static void take(struct account *account, struct memory *charged, struct census *census)
{
	memset(census, 0, sizeof(*census));
	mutex_lock(&places_lock);
	if (account)
		regions_walk(account, count_region, census);
	if (charged)
		count_charges(charged, census);
	rank_places(census);
	mutex_unlock(&places_lock);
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

struct short_text memory_where(const struct memory *memory)
{
	struct short_text text = { "in the pinned pools" };

	if (memory->dev)
		snprintf(text.s, sizeof(text.s), "on device %d", memory->dev->index);
	return text;
}
