// SPDX-License-Identifier: MIT
/*
 * The smallest layout is too hard to find, so this starts from slots, which take linear time and
 * are enough where sizes are alike. While that leaves much to gain, it packs in several orders.
 */

#include "graph/frozen/layout.h"

#include <string.h>

#include "graph/adjacency.h"
#include "pool/block.h"

#define CLOSE_ENOUGH MIB
#define SLOT_CANDIDATES 128
#define MOST_PACKINGS 256
#define MOST_PAIRS ((uint64_t)1 << 28) /* that all packings together may compare */

/* A temporary, from where it is first written or overwritten until its contents are dead. */
struct life {
	uint64_t size, offset;
	uint64_t key;	  /* the least is packed first */
	uint32_t first;	  /* step */
	uint32_t streams; /* a bit for each that uses it */
	uint32_t *lasts;  /* of each of those: the last step that does */
	uint32_t slot;
};

/* Addresses that lives have in turn. */
struct slot {
	uint64_t size, offset;
	size_t last; /* of those lives */
};

struct packer {
	const struct cumoor_graph *graph;
	const struct plan *plan;
	struct layout *layout;
	uint64_t least; /* no layout is smaller */
	struct life *lives;
	size_t count;
	uint32_t *life_of; /* of each use, or NONE */
	uint32_t *lasts;

	struct slot *slots;
	uint32_t *idle; /* slots, the last to be left at the end */
	size_t slot_count, idle_count;

	struct life **order, **placed; /* by key, and by offset */
};

static bool precedes(const struct plan *plan, const struct life *one, const struct life *other)
{
	for (uint32_t left = one->streams; left; left &= left - 1)
		if (!plan_orders(plan, one->lasts[__builtin_ctz(left)], other->first))
			return false;
	return true;
}

static bool may_share(const struct plan *plan, const struct life *a, const struct life *b)
{
	return a->first < b->first ? precedes(plan, a, b) : precedes(plan, b, a);
}

/* The smallest that is large enough, or else the largest. */
static bool suits_better(const struct slot *slot, const struct slot *other, uint64_t size)
{
	return other->size < size ? slot->size > other->size
				  : slot->size >= size && slot->size < other->size;
}

static uint32_t take_slot(struct packer *packer, const struct life *life)
{
	uint32_t *best = NULL, *end = packer->idle + packer->idle_count, taken;

	for (size_t i = 1; i <= min_u64(packer->idle_count, SLOT_CANDIDATES); i++) {
		const struct slot *slot = &packer->slots[*(end - i)];

		if ((!best || suits_better(slot, &packer->slots[*best], life->size)) &&
		    precedes(packer->plan, &packer->lives[slot->last], life))
			best = end - i;
	}
	if (!best)
		return packer->slot_count++;
	taken = *best;
	memmove(best, best + 1, (end - best - 1) * sizeof(*best));
	packer->idle_count--;
	return taken;
}

static struct life *life_begin(struct packer *packer, uint32_t step, uint32_t item)
{
	struct life *life = &packer->lives[packer->count];
	struct slot *slot;

	life->size = round_up(packer->graph->items[item].buffer->size, BLOCK_ALIGN);
	life->first = step;
	life->lasts = packer->lasts + packer->count++ * packer->plan->streams;
	life->slot = take_slot(packer, life);
	slot = &packer->slots[life->slot];
	slot->size = max_u64(slot->size, life->size);
	slot->last = life - packer->lives;
	return life;
}

/* @present has the life of each item, or NONE. Returns the bytes that begin to live. */
static uint64_t step_begin(struct packer *packer, uint32_t step, uint32_t *present)
{
	const struct cumoor_graph *graph = packer->graph;
	uint32_t stream = packer->plan->steps[step].stream;
	uint64_t bytes = 0;

	task_for_each_use(use, graph, &graph->tasks[packer->plan->schedule->tasks[step]]) {
		struct life *life;

		if (graph->items[use->item].lifetime != TEMPORARY)
			continue;
		if (present[use->item] == NONE) {
			present[use->item] = packer->count;
			bytes += life_begin(packer, step, use->item)->size;
		}
		packer->life_of[use - graph->uses] = present[use->item];
		life = &packer->lives[present[use->item]];
		life->streams |= 1U << stream;
		life->lasts[stream] = step;
	}
	return bytes;
}

/* Returns the bytes that die. */
static uint64_t step_end(struct packer *packer, uint32_t step, uint32_t *present)
{
	const struct cumoor_graph *graph = packer->graph;
	const struct schedule *schedule = packer->plan->schedule;
	uint64_t bytes = 0;

	task_for_each_use(use, graph, &graph->tasks[schedule->tasks[step]]) {
		if (!schedule->dies[use - graph->uses])
			continue;
		bytes += packer->lives[present[use->item]].size;
		packer->idle[packer->idle_count++] = packer->lives[present[use->item]].slot;
		present[use->item] = NONE;
	}
	return bytes;
}

static int find_lives(struct packer *packer)
{
	autofree uint32_t *present = indexes_new(packer->graph->item_count);
	uint64_t live = 0;

	if (!present)
		return -ENOMEM;
	for (uint32_t step = 0; step < packer->graph->task_count; step++) {
		live += step_begin(packer, step, present);
		if (live > packer->least) {
			packer->least = live;
			packer->layout->fullest = packer->plan->schedule->tasks[step];
		}
		live -= step_end(packer, step, present);
	}
	return 0;
}

static void keep_if_smaller(const struct packer *packer, uint64_t size)
{
	struct layout *layout = packer->layout;

	if (size >= layout->size)
		return;
	layout->size = size;
	for (size_t use = 0; use < packer->graph->use_count; use++)
		if (packer->life_of[use] != NONE)
			layout->offsets[use] = packer->lives[packer->life_of[use]].offset;
}

static uint64_t lay_out_slots(const struct packer *packer)
{
	uint64_t size = 0;

	for (size_t i = 0; i < packer->slot_count; i++) {
		packer->slots[i].offset = size;
		size += packer->slots[i].size;
	}
	for (size_t i = 0; i < packer->count; i++)
		packer->lives[i].offset = packer->slots[packer->lives[i].slot].offset;
	return size;
}

/* At the lowest offset that the @count lives before it allow. */
static void place(const struct packer *packer, struct life *life, size_t count)
{
	struct life **placed = packer->placed;
	size_t at;

	life->offset = 0;
	for (at = 0; at < count && placed[at]->offset < life->offset + life->size; at++) {
		uint64_t end = placed[at]->offset + placed[at]->size;

		if (end > life->offset && !may_share(packer->plan, placed[at], life))
			life->offset = end;
	}
	while (at && placed[at - 1]->offset > life->offset)
		at--;
	memmove(placed + at + 1, placed + at, (count - at) * sizeof(struct life *));
	placed[at] = life;
}

static int by_key(const void *left, const void *right)
{
	const struct life *a = *(struct life *const *)left, *b = *(struct life *const *)right;

	return compare_u64(a->key, b->key) ?: compare_u64((uintptr_t)a, (uintptr_t)b);
}

static uint64_t pack(const struct packer *packer)
{
	uint64_t size = 0;

	for (size_t i = 0; i < packer->count; i++)
		packer->order[i] = &packer->lives[i];
	qsort(packer->order, packer->count, sizeof(struct life *), by_key);
	for (size_t i = 0; i < packer->count; i++) {
		place(packer, packer->order[i], i);
		size = max_u64(size, packer->order[i]->offset + packer->order[i]->size);
	}
	return size;
}

/*
 * First by slot, which is the best order for a plain chain, and then the largest first. After that,
 * those that reached higher than the best layout allows move forward by a random amount.
 */
static void choose_order(const struct packer *packer, unsigned int round, uint64_t *random)
{
	for (size_t i = 0; i < packer->count; i++) {
		struct life *life = round ? packer->order[i] : &packer->lives[i];

		if (round == 0)
			life->key = life->slot;
		else if (round == 1)
			life->key = ~life->size;
		else if (life->offset + life->size >= packer->layout->size)
			life->key = random_next(random) % (i + 1);
		else
			life->key = i + 1;
	}
}

static void search(struct packer *packer)
{
	uint64_t pairs = (uint64_t)packer->count * packer->count, random = 0;
	uint64_t rounds = min_u64(MOST_PACKINGS, MOST_PAIRS / (pairs + 1));

	packer->layout->size = UINT64_MAX;
	keep_if_smaller(packer, lay_out_slots(packer));
	for (unsigned int round = 0;
	     round < rounds && packer->layout->size > packer->least + CLOSE_ENOUGH; round++) {
		choose_order(packer, round, &random);
		keep_if_smaller(packer, pack(packer));
	}
}

static size_t count_lives(const struct cumoor_graph *graph, const struct schedule *schedule)
{
	size_t count = 0;

	for (size_t use = 0; use < graph->use_count; use++)
		count += schedule->dies[use];
	return count;
}

int layout_new(const struct cumoor_graph *graph, const struct plan *plan, struct layout **out)
{
	size_t most = count_lives(graph, plan->schedule) + 1;
	struct packer packer = {
		.graph = graph,
		.plan = plan,
		.layout = calloc(1, sizeof(struct layout) + graph->use_count * sizeof(uint64_t)),
		.lives = calloc(most, sizeof(struct life)),
		.life_of = indexes_new(graph->use_count),
		.lasts = indexes_new(most * plan->streams),
		.slots = calloc(most, sizeof(struct slot)),
		.idle = indexes_new(most),
		.order = calloc(most, sizeof(struct life *)),
		.placed = calloc(most, sizeof(struct life *)),
	};
	bool whole = packer.layout && packer.lives && packer.life_of && packer.lasts &&
		     packer.slots && packer.idle && packer.order && packer.placed;
	int err = whole ? find_lives(&packer) : fail_no_memory();

	if (err) {
		free(packer.layout);
	} else {
		search(&packer);
		*out = packer.layout;
	}
	free(packer.lives);
	free(packer.life_of);
	free(packer.lasts);
	free(packer.slots);
	free(packer.idle);
	free(packer.order);
	free(packer.placed);
	return err;
}
