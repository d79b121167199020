// SPDX-License-Identifier: MIT
#include "pool/absent/absence.h"

#define SPARES_TO_VACATE 4 /* two cuts, and two borders */

static struct absence **slot_of(const struct region *region, uintptr_t addr)
{
	return &region->absences[(addr - region->addr) / region->page_size];
}

int absence_add(struct account *account, struct region *region, uintptr_t addr,
		struct absence **absence)
{
	assert_lanes_locked(account);
	if (!region->absences)
		region->absences =
			calloc(region->size / region->page_size, sizeof(struct absence *));
	*absence = region->absences ? malloc(sizeof(**absence)) : NULL;
	if (!*absence)
		return fail_no_memory();
	**absence = (struct absence){ .region = region, .addr = addr, .moving = true };
	*slot_of(region, addr) = *absence;
	account->absent.pages++;
	return 0;
}

static uint64_t *stash_total(struct account *account, const struct stash *stash)
{
	return stash->host ? &account->absent.host_bytes : &account->absent.disk_bytes;
}

void absences_leave(struct account *account, struct absence *const *absences, size_t count)
{
	struct region *region = absences[0]->region;
	size_t size = count * region->page_size;

	assert_account_locked(account);
	/* They are covered already, so this needs no memory. */
	addrmap_cover(absences[0]->addr, size);
	pages_unmap(region, absences[0]->addr, size);
	account->absent.bytes += size;
	for (size_t i = 0; i < count; i++) {
		absences[i]->moving = false;
		absences[i]->gone = true;
		*stash_total(account, &absences[i]->stash) += absences[i]->stash.size;
	}
}

void absence_end(struct account *account, struct absence *absence)
{
	struct region *region = absence->region;

	assert_account_locked(account);
	*slot_of(region, absence->addr) = NULL;
	account->absent.pages--;
	if (!absence->gone)
		return;
	addrmap_uncover(absence->addr, region->page_size);
	account->absent.bytes -= region->page_size;
	*stash_total(account, &absence->stash) -= absence->stash.size;
}

static bool is_absent_in(const struct region *region, const struct block *block)
{
	if (!region->absences)
		return false;
	block_for_each_page(at, region, block)
		if (absence_at(region, at))
			return true;
	return false;
}

bool block_is_absent(const struct block *block)
{
	return block_pool(block)->account->absent.pages && is_absent_in(region_of(block), block);
}

#define region_for_each_absence(absence, region)                                      \
	for (size_t page_ = 0; page_ < (region)->size / (region)->page_size; page_++) \
		if (((absence) = (region)->absences[page_]))

static size_t bytes_on_page(const struct block *block, const struct absence *absence)
{
	return min_u64(block_end(block), absence->addr + absence->region->page_size) -
	       max_u64(block->addr, absence->addr);
}

/* Returns how many times a parked block meets a page. */
static size_t count_parked(const struct arena_region *region)
{
	struct absence *absence;
	size_t meetings = 0;

	region_for_each_block(block, region) {
		if (block->state != BLOCK_PARKED)
			continue;
		block_for_each_page(at, &region->base, block) {
			absence = absence_at(&region->base, at);
			if (absence)
				absence->parked += bytes_on_page(block, absence);
			meetings++;
		}
	}
	return meetings;
}

static bool is_deserted(const struct absence *absence)
{
	return absence && !absence->moving && absence->parked == absence->region->page_size;
}

/* Cut the parked @block at its first deserted page. Returns the last block that is dealt with. */
static struct block *vacate(struct account *account, struct arena_region *region,
			    struct block *block)
{
	block_for_each_page(at, &region->base, block) {
		uintptr_t end = at + region->base.page_size;

		if (!is_deserted(absence_at(&region->base, at)))
			continue;
		if (at > block->addr) {
			block_split(block, at - block->addr, spares_pop(&account->spares));
			block = block->next;
		}
		if (end < block_end(block))
			block_split(block, end - block->addr, spares_pop(&account->spares));
		return account_give(&region->arena->vacant, block, 0);
	}
	return block;
}

/* A graph may use what is free in its pool. Without memory for records, a later call does this. */
static bool vacate_deserted(struct account *account, struct arena_region *region)
{
	if (region->arena->pool->captured ||
	    spares_stock(&account->spares, SPARES_TO_VACATE * count_parked(region)))
		return false;
	region_for_each_block(block, region)
		if (block->state == BLOCK_PARKED)
			block = vacate(account, region, block);
	return true;
}

static void tidy_region(struct account *account, struct arena_region *region)
{
	struct absence *absence;
	bool vacated;

	lanes_lock_all(account);
	vacated = vacate_deserted(account, region);
	region_for_each_block(block, region)
		if (block->state == BLOCK_PARKED && !is_absent_in(&region->base, block))
			block = heap_put(block_heap(block), block, block->seq);
	lanes_unlock_all(account);
	region_for_each_absence(absence, &region->base) {
		if (vacated && is_deserted(absence)) {
			absence_end(account, absence);
			account->absent.destroy(absence);
		} else {
			absence->parked = 0;
		}
	}
}

void absences_tidy(struct account *account)
{
	struct arena_region *region;

	assert_account_locked(account);
	account_for_each_region(region, account)
		if (region->base.absences)
			tidy_region(account, region);
}
