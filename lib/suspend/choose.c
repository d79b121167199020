// SPDX-License-Identifier: MIT
#include "suspend/choose.h"

#include "stage/io_file.h"
#include "sys/containers/array.h"
#include "sys/size.h"

static enum suspension suspension_of(const struct block *block)
{
	return block->claims ? block->claims->suspension : RUNNING;
}

static bool is_chosen(const struct move *move, const struct block *block, enum suspension state)
{
	return block->state == BLOCK_LIVE && suspension_of(block) == state &&
	       (move->order.tag == EVERY_TAG || move->order.tag == (int)block->tag);
}

static int check_block(const struct region *region, const struct block *block)
{
	if (!region->page_size)
		return fail(-ENOTSUP,
			    "a block of %s is in a plain region, whose addresses would go with its "
			    "memory (CUMOOR_POOL, CUMOOR_POOL_PLAIN or CUMOOR_POOL_EXACT)",
			    SIZE(block->size));
	block_for_each_page(at, region, block)
		if (*page_at(region, at) && (*page_at(region, at))->shared)
			return fail(-EBUSY,
				    "a block of %s is on a page that has been exported to another "
				    "process, or exposed to a peer or a network card",
				    SIZE(block->size));
	return 0;
}

static int check_region(const struct move *move, const struct arena_region *region, uint64_t *kept)
{
	bool graphs = move->order.tag == EVERY_TAG && region->arena->pool->captured;

	region_for_each_block(block, region) {
		bool chosen = is_chosen(move, block, RUNNING);
		int err = chosen || (graphs && !region->base.page_size)
				  ? check_block(&region->base, block)
				  : 0;

		if (err)
			return err;
		if (chosen && !move->order.discard && region->arena->kind != ARENA_OVERFLOW)
			*kept += block->size;
	}
	return 0;
}

static int check_regions(const struct move *move, uint64_t *kept)
{
	const struct arena_region *region;
	int err = 0;

	assert_lanes_locked(move->account);
	if (move->order.tag == EVERY_TAG && !list_empty(&move->account->memory->imports))
		return fail(-EBUSY, "it has imported memory, which is another process's");
	account_for_each_region(region, move->account)
		if ((err = check_region(move, region, kept)))
			break;
	return err;
}

int choose_check(const struct move *move, uint64_t *kept)
{
	int err;

	lanes_lock_all(move->account);
	err = check_regions(move, kept);
	lanes_unlock_all(move->account);
	return err;
}

static int mark_leaving(const struct move *move, const struct arena_region *region)
{
	region_for_each_block(block, region) {
		struct claims *claims;

		if (!is_chosen(move, block, RUNNING))
			continue;
		lanes_lock_and_wake(move->account, block_heap(block)->timeline);
		if (claims_get(block, 0, &claims))
			return -ENOMEM;
		claims->suspension = LEAVING;
		claims->discarded = move->order.discard;
	}
	return 0;
}

/* What a block means for its pages. */
enum role {
	ROLE_IDLE,
	ROLE_DISCARDED,
	ROLE_KEPT,
	ROLE_RUNNING,
};

/* A graph may use any memory of its pool, and a freed block that waits for it. That has no tag. */
static enum role role_of(const struct move *move, const struct block *block)
{
	if (block->state == BLOCK_LIVE) {
		if (suspension_of(block) == RUNNING)
			return ROLE_RUNNING;
		return block->claims->discarded ? ROLE_DISCARDED : ROLE_KEPT;
	}
	if (block->state != BLOCK_HELD && !block_pool(block)->captured)
		return ROLE_IDLE;
	if (move->order.tag != EVERY_TAG || block_is_retiring(move->account, block))
		return ROLE_RUNNING;
	return move->order.discard ? ROLE_DISCARDED : ROLE_KEPT;
}

/* The blocks of one page, so far. */
struct tenants {
	enum role strongest;
	uintptr_t first_kept, end_kept;
};

static void tenants_add(struct tenants *tenants, enum role role, uintptr_t start, uintptr_t end)
{
	if (role > tenants->strongest)
		tenants->strongest = role;
	if (role != ROLE_KEPT)
		return;
	if (!tenants->end_kept)
		tenants->first_kept = round_down(start, DIRECT_ALIGN);
	tenants->end_kept = round_up(end, DIRECT_ALIGN);
}

static int make_room_for_page(struct move *move)
{
	return array_grow_bytes(&move->pages, &move->room, move->count, sizeof(struct absence *));
}

/* An overflow page takes no room on the device, so it stays. */
static int consider_page(struct move *move, struct region *region, uintptr_t addr,
			 const struct tenants *tenants)
{
	const struct page *page = *page_at(region, addr);
	struct absence *absence;

	if (tenants->strongest == ROLE_IDLE || tenants->strongest == ROLE_RUNNING || !page ||
	    page->host || page->shared || page->references > 1)
		return 0;
	if (make_room_for_page(move) || absence_add(move->account, region, addr, &absence))
		return -ENOMEM;
	move->pages[move->count++] = absence;
	absence->tag = move->order.tag;
	absence->outside = move->order.outside;
	absence->stash.start = excess(tenants->first_kept, addr);
	absence->stash.size = tenants->end_kept - tenants->first_kept;
	return 0;
}

static int list_leaving(struct move *move, struct arena_region *owner)
{
	struct region *region = &owner->base;
	struct tenants tenants = { 0 };

	region_for_each_block(block, owner) {
		enum role role;

		if (block_is_vacant(block))
			continue;
		role = role_of(move, block);
		block_for_each_page(at, region, block) {
			uintptr_t end = at + region->page_size;

			tenants_add(&tenants, role, max_u64(block->addr, at),
				    min_u64(block_end(block), end));
			if (block_end(block) < end)
				break;
			if (consider_page(move, region, at, &tenants))
				return -ENOMEM;
			tenants = (struct tenants){ 0 };
		}
	}
	return 0;
}

static void park_free_blocks(struct account *account, const struct arena_region *region)
{
	region_for_each_block(block, region) {
		if (block->state != BLOCK_FREE || block_is_vacant(block) || !block_is_absent(block))
			continue;
		heap_hold(block, block->addr, block_end(block), &account->spares);
		block->state = BLOCK_PARKED;
	}
}

static int leave_region(struct move *move, struct arena_region *region)
{
	int err = mark_leaving(move, region) ?: list_leaving(move, region);

	park_free_blocks(move->account, region);
	return err;
}

int choose_leaving(struct move *move)
{
	struct arena_region *region;
	int err;

	lanes_lock_all(move->account);
	err = check_regions(move, &(uint64_t){ 0 });
	account_for_each_region(region, move->account)
		if (!err && region->base.page_size)
			err = leave_region(move, region);
	lanes_unlock_all(move->account);
	return err;
}

/* A page that left with a tag returns with it, since a graph may use a block that has been freed.
 */
static bool is_needed(const struct move *move, const struct block *block,
		      const struct absence *absence)
{
	if (absence->moving || absence->outside != move->order.outside)
		return false;
	return move->order.tag == EVERY_TAG || move->order.tag == absence->tag ||
	       is_chosen(move, block, BY_PROGRAM);
}

static int list_returning(struct move *move, const struct arena_region *region)
{
	region_for_each_block(block, region) {
		if (block_is_vacant(block))
			continue;
		block_for_each_page(at, &region->base, block) {
			struct absence *absence = absence_at(&region->base, at);

			if (!absence || !is_needed(move, block, absence))
				continue;
			if (make_room_for_page(move))
				return -ENOMEM;
			move->pages[move->count++] = absence;
			absence->moving = true;
		}
	}
	return 0;
}

int choose_returning(struct move *move)
{
	const struct arena_region *region;
	int err = 0;

	lanes_lock_all(move->account);
	account_for_each_region(region, move->account)
		if (!err && region->base.absences)
			err = list_returning(move, region);
	lanes_unlock_all(move->account);
	return err;
}

void choose_change(const struct move *move, enum suspension from, enum suspension to)
{
	const struct arena_region *region;

	invariant(from != RUNNING);
	lanes_lock_all(move->account);
	account_for_each_region(region, move->account)
		region_for_each_block(block, region)
			if (is_chosen(move, block, from))
				block->claims->suspension = to;
	lanes_unlock_all(move->account);
}
