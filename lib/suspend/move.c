// SPDX-License-Identifier: MIT
#include "suspend/move.h"

#include "platform/pause.h"
#include "pool/alloc.h"
#include "pool/reclaim.h"
#include "pool/spare.h"
#include "suspend/choose.h"
#include "suspend/drain.h"
#include "suspend/stash.h"
#include "sys/observer.h"
#include "sys/size.h"

#define SETTLE_NS (20 * NS_PER_MS) /* for frees that wait for their streams */

#define for_each_move(move, moves)                                                            \
	for (struct move * (move) = (moves)->items; (move) < (moves)->items + (moves)->count; \
	     (move)++)

/* Threads that only have a hold may resume at the same time. */
static struct mutex resuming;

void moves_init(struct moves *moves, const struct cumoor_device *dev, struct order order)
{
	moves->count = 0;
	for (int i = 0; i < MAX_DEVICES; i++) {
		const struct cumoor_device *each = device_if_open(i);

		if (each && each->account && (!dev || dev == each))
			moves->items[moves->count++] =
				(struct move){ .account = each->account, .order = order };
	}
}

static enum suspension suspension_for(const struct move *move)
{
	return move->order.outside ? FROM_OUTSIDE : BY_PROGRAM;
}

static int fail_on_device(int err, const char *verb, const struct move *move)
{
	return err ? fail_within(err, "cannot %s device %d", verb, move->account->dev->index) : 0;
}

static void absence_destroy(struct absence *absence)
{
	stash_release(&absence->stash);
	free(absence);
}

static void add_up(const struct move *move, struct suspended *total)
{
	for (size_t i = 0; i < move->count; i++) {
		const struct absence *page = move->pages[i];

		total->bytes += page->region->page_size;
		*(page->stash.host ? &total->host_bytes : &total->disk_bytes) += page->stash.size;
	}
}

/* How many of the pages from @first on follow each other, so that one call does for all. */
static size_t run_length(const struct move *move, size_t first)
{
	const struct absence *page = move->pages[first];
	size_t count = 1;

	while (first + count < move->count && move->pages[first + count]->region == page->region &&
	       move->pages[first + count]->addr == page->addr + count * page->region->page_size)
		count++;
	return count;
}

/* These pages have their contents, so they are absent no more. */
static void end_absences(struct move *move, size_t first, size_t count)
{
	account_lock(move->account);
	for (size_t i = first; i < first + count; i++)
		absence_end(move->account, move->pages[i]);
	account_unlock(move->account);
	for (size_t i = first; i < first + count; i++) {
		absence_destroy(move->pages[i]);
		move->pages[i] = NULL;
	}
}

static void finish(struct move *move)
{
	assert_account_locked(move->account);
	absences_tidy(move->account);
	free(move->pages);
	move->pages = NULL;
	move->count = move->room = 0;
}

/* Idle pages go back. What was reserved on purpose is so again once the pool has grown to it. */
static void give_back_idle(struct account *account)
{
	uint64_t kept;

	account_lock(account);
	kept = account->kept;
	account_trim(account, 0);
	account->kept = kept;
	account_unlock(account);
}

/* No code of the program's may run meanwhile: it could wait at the gate, or call for a pause. */
static bool mover_begin(void)
{
	bool was_muted = pressure_muted;

	pressure_muted = true;
	pause_exempt_begin();
	return was_muted;
}

static void mover_end(bool was_muted)
{
	pause_exempt_end();
	pressure_muted = was_muted;
}

int moves_check(struct moves *moves)
{
	uint64_t kept = 0;
	int err;

	for_each_move(move, moves) {
		account_lock(move->account);
		err = choose_check(move, &kept);
		account_unlock(move->account);
		if (err)
			return fail_on_device(err, "suspend", move);
	}
	err = stash_check(kept);
	return err ? fail_within(err, "cannot suspend") : 0;
}

static int copy_out(struct move *move, uint64_t patience_ns)
{
	struct account *account = move->account;
	int err = account_drain(account, patience_ns);

	if (err)
		return err;
	give_back_idle(account);
	account_lock(account);
	account->absent.destroy = absence_destroy;
	err = choose_leaving(move);
	account_unlock(account);
	if (err)
		return err;
	/* Until now other threads could allocate on these pages, queue work, and free. */
	return account_drain(account, patience_ns) ?: stash_fill(move);
}

static void leave(struct move *move)
{
	account_lock(move->account);
	if (!move->order.outside)
		move->account->absent.ever_by_program = true;
	choose_change(move, LEAVING, suspension_for(move));
	for (size_t i = 0, count; i < move->count; i += count) {
		count = run_length(move, i);
		absences_leave(move->account, &move->pages[i], count);
	}
	finish(move);
	account_unlock(move->account);
}

static void stay(struct move *move)
{
	end_absences(move, 0, move->count);
	account_lock(move->account);
	choose_change(move, LEAVING, RUNNING);
	finish(move);
	account_unlock(move->account);
}

/* No page goes before all are copied, since a neighbour could take it and leave no way back. */
int moves_out(struct moves *moves, uint64_t patience_ns, struct suspended *result)
{
	bool was_muted = mover_begin();
	int err = 0;

	for_each_move(move, moves)
		if (!err)
			err = fail_on_device(copy_out(move, patience_ns), "suspend", move);
	for_each_move(move, moves) {
		if (err) {
			stay(move);
		} else {
			add_up(move, result);
			leave(move);
		}
	}
	mover_end(was_muted);
	return err;
}

/* Each page that is made takes its size out of @charged. */
static int map_run(struct memory *memory, const struct absence *first, size_t count,
		   uint64_t *charged)
{
	autofree struct page **pages = calloc(count, sizeof(struct page *));
	size_t size = first->region->page_size, made = 0;
	int err = pages ? 0 : fail_no_memory();

	while (!err && made < count) {
		err = page_create(memory, size, NULL, &pages[made]);
		made += !err;
	}
	*charged -= made * size;
	if (!err)
		err = pages_map(first->region, first->addr, count * size, pages);
	while (made)
		page_put(memory, pages[--made]);
	return err;
}

/* Of the pages that are still absent. */
static void unmap_all(const struct move *move)
{
	for (size_t i = 0; i < move->count; i++) {
		const struct absence *page = move->pages[i];

		if (page && *page_at(page->region, page->addr))
			pages_unmap(page->region, page->addr, page->region->page_size);
	}
}

/* All or nothing, and in one charge, or two processes might each get half of the room. */
static int map_all(const struct move *move, uint64_t bytes)
{
	struct memory *memory = move->account->memory;
	int err =
		bytes > memory_room(memory, 0) ? -ENOMEM : holding_charge(&memory->holding, bytes);

	if (err)
		return err;
	for (size_t i = 0, count; i < move->count && !err; i += count) {
		count = run_length(move, i);
		err = map_run(memory, move->pages[i], count, &bytes);
	}
	if (err) {
		holding_uncharge(&memory->holding, bytes);
		unmap_all(move);
	}
	return err;
}

static bool ask_neighbours(struct account *account, uint64_t bytes)
{
	bool worth_trying;

	if (bytes > excess(memory_pool_limit(account->memory), account->memory->reserved))
		return false;
	account_unlock(account);
	worth_trying = neighbours.make_room(account->dev, bytes);
	account_lock(account);
	return worth_trying;
}

/* As for an allocation, the pool's own idle memory gives way first, and then other processes'. */
static int find_pages(const struct move *move)
{
	struct account *account = move->account;
	struct suspended total = { 0 };
	uint64_t room;
	int err;

	add_up(move, &total);
	err = map_all(move, total.bytes);
	if (err == -ENOMEM) {
		account_trim(account, account->kept);
		err = map_all(move, total.bytes);
	}
	if (err == -ENOMEM && ask_neighbours(account, total.bytes))
		err = map_all(move, total.bytes);
	if (err != -ENOMEM)
		return err;
	room = memory_room(account->memory, 0);
	if (room >= total.bytes)
		return fail(err, "the driver or the host refuses the memory for %s of pages",
			    SIZE(total.bytes));
	return fail(err, "it needs %s, and the card and the limits have room for %s",
		    SIZE(total.bytes), SIZE(room));
}

/* Blocks that have been freed meanwhile need no pages. */
static void forget_freed(struct account *account)
{
	if (account->absent.pages && account->pending_bytes) {
		account_unlock(account);
		account_settle(account, SETTLE_NS);
		account_lock(account);
		pending_collect(account, NULL);
	}
	absences_tidy(account);
}

static int map_back(struct move *move)
{
	struct account *account = move->account;
	int err;

	account_lock(account);
	forget_freed(account);
	err = choose_returning(move);
	if (!err && move->count)
		err = find_pages(move);
	account_unlock(account);
	return err;
}

static void arrive(struct move *move)
{
	account_lock(move->account);
	choose_change(move, suspension_for(move), RUNNING);
	finish(move);
	account_unlock(move->account);
}

/* Pages that have got their contents stay, since their stashes are gone. */
static void stay_away(struct move *move)
{
	account_lock(move->account);
	unmap_all(move);
	for (size_t i = 0; i < move->count; i++)
		if (move->pages[i])
			move->pages[i]->moving = false;
	finish(move);
	account_unlock(move->account);
}

int moves_back(struct moves *moves, struct suspended *result)
{
	bool was_muted = mover_begin();
	int err = 0;

	mutex_lock(&resuming);
	for_each_move(move, moves)
		if (!err)
			err = fail_on_device(map_back(move), "resume", move);
	for_each_move(move, moves) {
		if (err)
			break;
		add_up(move, result);
		err = fail_on_device(stash_empty(move, end_absences), "resume", move);
	}
	for_each_move(move, moves)
		(err ? stay_away : arrive)(move);
	mutex_unlock(&resuming);
	mover_end(was_muted);
	return err;
}
