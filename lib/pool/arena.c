// SPDX-License-Identifier: MIT
#include "pool/arena.h"

/* Address space is plentiful but not endless, and a program may have hundreds of sub-pools. */
#define SMALL_ARENA_SPACE (8 * GIB)
#define SUB_POOL_SPACE (64 * GIB)

static struct arena_region *arena_region_new(struct arena *arena)
{
	const struct pool *pool = arena->pool;
	struct arena_region *region = aligned_alloc(CACHE_LINE, sizeof(*region));

	if (!region || spares_stock(&pool->account->spares, 1)) {
		free(region);
		return NULL;
	}
	*region = (struct arena_region){
		.base = { .memory = pool->account->memory,
			  .node = pool->node,
			  .inherited = pool->inherited },
		.arena = arena,
	};
	return region;
}

static struct block *arena_region_link(struct arena_region *region)
{
	struct arena *arena = region->arena;
	struct block *block = spares_pop(&arena->pool->account->spares);

	region->first.state = region->last.state = BLOCK_BORDER;
	region->first.next = &region->last;
	region->last.prev = &region->first;
	peers_push(&arena->borders, &region->first);
	spin_lock(&arena->regions_lock);
	list_append(&arena->regions, &region->link);
	spin_unlock(&arena->regions_lock);
	arena->pool->regions++;

	block->addr = region->base.addr;
	block->size = region->base.size;
	block->state = BLOCK_HELD;
	block->seq = 0;
	block_set_heap(block, &arena->vacant);
	block_link_after(&region->first, block);
	return block;
}

/* Twice the limit, since pages that move need new addresses before their old ones are free. */
static size_t generous_space(const struct arena *arena)
{
	const struct account *account = arena->pool->account;
	size_t space = 2 * min_u64(account->memory->limit, account->dev->info.memory_bytes);

	if (arena->kind == ARENA_SMALL)
		return min_u64(space, SMALL_ARENA_SPACE);
	return arena->pool == account->main ? space : min_u64(space, SUB_POOL_SPACE);
}

int arena_region_reserve(struct arena *arena, size_t size)
{
	size_t page_size = arena_page_size(arena), least = round_up(size, page_size);
	size_t most = max_u64(round_up(generous_space(arena), page_size), least);
	struct arena_region *region = arena_region_new(arena);
	int err = region ? region_reserve(&region->base, page_size, most, least) : fail_no_memory();

	if (err)
		free(region);
	else
		heap_put(&arena->vacant, arena_region_link(region), 0);
	return err;
}

int arena_region_allocate(struct arena *arena, size_t size, struct block **block)
{
	struct arena_region *region = arena_region_new(arena);
	int err = region ? region_allocate(&region->base, size) : fail_no_memory();

	if (err)
		free(region);
	else
		*block = arena_region_link(region);
	return err;
}

void arena_region_destroy(struct arena_region *region)
{
	struct block *block = arena_region_sole_block(region);
	struct pool *pool = region->arena->pool;

	spin_lock(&region->arena->regions_lock);
	list_remove(&region->link);
	spin_unlock(&region->arena->regions_lock);
	region_release(&region->base);
	if (!region->base.page_size) {
		struct heap *heap = block_heap(block);

		spin_lock(&heap->timeline->lock);
		heap->bytes -= region->base.size;
		spin_unlock(&heap->timeline->lock);
	}
	peers_remove(&region->arena->borders, &region->first);
	pool->regions--;
	block_set_heap(block, NULL);
	spares_push(&pool->account->spares, block);
	free(region);
}

struct arena_region *arena_region_of(const struct block *block)
{
	struct arena *arena = block_heap(block)->arena;
	struct arena_region *region;

	if (block_pool(block)->exact)
		return container_of(block->prev, struct arena_region, first);
	spin_lock(&arena->regions_lock);
	list_for_each(region, &arena->regions, link)
		if (block->addr - region->base.addr < region->base.size)
			break;
	spin_unlock(&arena->regions_lock);
	return region;
}

int regions_walk(struct account *account, int (*fn)(const struct arena_region *region, void *data),
		 void *data)
{
	const struct arena_region *region;
	int err = 0;

	account_lock(account);
	lanes_lock_all(account);
	account_for_each_region(region, account)
		if ((err = fn(region, data)))
			break;
	lanes_unlock_all(account);
	account_unlock(account);
	return err;
}

static bool page_passes(const struct page *page, struct page_filter filter)
{
	return (filter.host || !page->host) && (filter.shared || !page->shared);
}

struct block *pages_hold_idle(struct block *block, struct page_filter filter, size_t most)
{
	const struct region *region = region_of(block);
	size_t step = region->page_size;
	uintptr_t first = region_round_up(region, block->addr);
	uintptr_t end = region_round_down(region, block_end(block)), start;

	/* From the high end, since blocks are carved from the low one. */
	while (end > first && !page_passes(*page_at(region, end - step), filter))
		end -= step;
	for (start = end; start > first && end - start < most; start -= step)
		if (!page_passes(*page_at(region, start - step), filter))
			break;
	if (start == end)
		return NULL;
	return heap_hold(block, start, end, &block_pool(block)->account->spares);
}
