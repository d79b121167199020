// SPDX-License-Identifier: MIT
/*
 * A job that is at work frees and allocates the same memory at every step. Were overflow put there,
 * the next step would overflow in its place. So by itself it comes home only into room that two
 * looks in a row have seen, and that the job has not needed lately.
 */
#include "suspend/recall.h"

#include "pool/pending.h"
#include "pool/reclaim.h"
#include "pool/spare.h"
#include "suspend/drain.h"
#include "suspend/move.h"
#include "sys/containers/array.h"
#include "sys/process.h"

#define LOOK_NS (500 * NS_PER_MS)
#define MARGIN_SHARE 8 /* of what the job has needed, for the gaps between its blocks */

/* The program is held up for all of a try, so both of these start short, and double. */
#define FIRST_PATIENCE_NS (200 * NS_PER_MS)
#define LONGEST_PATIENCE_NS (5 * NS_PER_S)
#define FIRST_REST_NS NS_PER_S
#define LONGEST_REST_NS (120 * NS_PER_S)

#define CALL_PATIENCE_NS (30 * NS_PER_S)

struct spot {
	struct region *region;
	uintptr_t addr;
};

/* The host pages that have blocks in use. */
struct abroad {
	struct spot *spots;
	size_t count, room;
	uint64_t bytes, smallest;
};

struct recall {
	struct account *account;
	uint64_t room; /* that it may fill */
	uint64_t patience_ns;
	uint64_t moved;
};

static bool is_in_use(const struct block *block)
{
	if (block->state == BLOCK_LIVE)
		return !block->claims || block->claims->suspension == RUNNING;
	return !block_is_vacant(block) && block_pool(block)->captured;
}

static int abroad_add(struct abroad *abroad, struct region *region, uintptr_t addr)
{
	const struct page *page = *page_at(region, addr);

	if (!page || !page->host || page->shared || page->references > 1 ||
	    (abroad->count && abroad->spots[abroad->count - 1].addr == addr))
		return 0;
	if (array_grow(&abroad->spots, &abroad->room, abroad->count))
		return -ENOMEM;
	abroad->spots[abroad->count++] = (struct spot){ region, addr };
	abroad->bytes += page->size;
	abroad->smallest = min_u64(abroad->smallest, page->size);
	return 0;
}

static int abroad_add_region(struct abroad *abroad, struct arena_region *region)
{
	region_for_each_block(block, region) {
		if (!is_in_use(block))
			continue;
		block_for_each_page(at, &region->base, block)
			if (abroad_add(abroad, &region->base, at))
				return -ENOMEM;
	}
	return 0;
}

/* The caller frees the spots, which are good while the account stays locked. */
static int abroad_list(struct account *account, struct abroad *abroad)
{
	struct arena_region *region;
	int err = 0;

	*abroad = (struct abroad){ .smallest = UINT64_MAX };
	lanes_lock_all(account);
	account_for_each_region(region, account)
		if (!err && region->arena->kind == ARENA_OVERFLOW)
			err = abroad_add_region(abroad, region);
	lanes_unlock_all(account);
	return err;
}

/* Other allocators need their headroom, and what is suspended needs its room to come back. */
static uint64_t free_room(const struct account *account)
{
	return excess(memory_room(account->memory, account_headroom(account)),
		      account->absent.bytes);
}

static int swap_pages(void *data)
{
	struct recall *recall = data;
	struct account *account = recall->account;
	struct abroad abroad;
	int err = account_drain(account, recall->patience_ns);

	if (err)
		return err;
	account_lock(account);
	reclaim(account, UINT64_MAX, RECLAIM_OVERFLOW | RECLAIM_PAGES_ONLY);
	recall->room = min_u64(recall->room, memory_room(account->memory, 0));
	err = abroad_list(account, &abroad);
	for (size_t i = 0; i < abroad.count && !err; i++) {
		const struct spot *spot = &abroad.spots[i];

		if (recall->moved + spot->region->page_size > recall->room)
			continue;
		err = page_bring_home(spot->region, spot->addr);
		recall->moved += err ? 0 : spot->region->page_size;
	}
	account_unlock(account);
	free(abroad.spots);
	return err;
}

/* Into at most @most bytes, for which the pool's own idle pages give way. */
static int recall_up_to(struct recall *recall, uint64_t most)
{
	struct account *account = recall->account;
	struct memory *memory = account->memory;
	uint64_t room, before;
	struct abroad abroad;
	int err;

	account_lock(account);
	err = abroad_list(account, &abroad);
	room = free_room(account);
	before = memory->reserved;
	most = min_u64(most, abroad.bytes);
	account_unlock(account);
	free(abroad.spots);
	if (err || !abroad.count)
		return err;
	if (most > room)
		account_spare(account, excess(before, most - room), false, recall->patience_ns);
	account_lock(account);
	recall->room = min_u64(min_u64(most, room + excess(before, memory->reserved)),
			       excess(memory_room(memory, 0), account->absent.bytes));
	account_unlock(account);
	if (recall->room < abroad.smallest)
		return 0;
	return process_while_stopped(recall->patience_ns, swap_pages, recall);
}

int cumoor_overflow_recall(struct cumoor_device *dev, uint64_t *bytes)
{
	struct moves moves;
	int err = bytes ? process_check() : fail_null();

	if (err)
		return err;
	*bytes = 0;
	moves_init(&moves, dev, (struct order){ 0 });
	for (size_t i = 0; i < moves.count && !err; i++) {
		struct recall recall = { moves.items[i].account, .patience_ns = CALL_PATIENCE_NS };

		err = recall_up_to(&recall, UINT64_MAX);
		*bytes += recall.moved;
	}
	return err ? fail_within(err, "cannot bring overflow home") : 0;
}

struct watch {
	uint64_t due_ns;
	uint64_t changes, room; /* at the last look */
	unsigned int failures;
};

/* What the device has for overflow now, or 0 if that is not a page. */
static uint64_t look(struct account *account, struct watch *watch)
{
	struct demand demand = account_demand(account, false);
	bool at_rest = demand.changes == watch->changes;
	struct abroad abroad;
	int err = abroad_list(account, &abroad);
	uint64_t need = excess(at_rest ? demand.least : excess(demand.peak, account->absent.bytes),
			       abroad.bytes);
	uint64_t room;

	need = max_u64(need + (at_rest ? 0 : need / MARGIN_SHARE), account->kept);
	room = free_room(account) + excess(account->memory->reserved, need);
	watch->changes = demand.changes;
	free(abroad.spots);
	return err || room < abroad.smallest ? 0 : room;
}

static uint64_t doubled(uint64_t first, unsigned int times, uint64_t most)
{
	return min_u64(first << min_u64(times, 16), most);
}

static void watch_account(struct account *account, struct watch *watch)
{
	struct recall recall = { .account = account };
	uint64_t earlier = watch->room;

	account_lock(account);
	if (!account->memory->overflow)
		*watch = (struct watch){ 0 };
	else
		watch->room = look(account, watch);
	account_unlock(account);
	watch->due_ns = now_ns() + LOOK_NS;
	if (!earlier || !watch->room)
		return;
	recall.patience_ns = doubled(FIRST_PATIENCE_NS, watch->failures, LONGEST_PATIENCE_NS);
	watch->failures =
		recall_up_to(&recall, min_u64(earlier, watch->room)) ? watch->failures + 1 : 0;
	watch->due_ns = now_ns() + doubled(FIRST_REST_NS, watch->failures, LONGEST_REST_NS);
	watch->room = 0;
}

void recall_if_due(void)
{
	static struct watch watches[MAX_DEVICES];

	if (!process_gate() || process_state())
		return;
	for (int i = 0; i < MAX_DEVICES; i++) {
		const struct cumoor_device *dev = device_if_open(i);

		if (dev && dev->account && now_ns() >= watches[i].due_ns)
			watch_account(dev->account, &watches[i]);
	}
}
