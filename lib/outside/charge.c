// SPDX-License-Identifier: MIT
/* Counting and bounding the memory that other allocators take from the driver. */

#include "memory/charge.h"

#include "ledger/record.h"
#include "memory/registry.h"
#include "place/place.h"
#include "pool/alloc.h"
#include "pool/lane.h"
#include "pool/reclaim.h"
#include "stats/observer.h"
#include "sys/size.h"

/* More than any machine has, and little enough that sums cannot wrap. */
#define MAX_CHARGE ((uint64_t)1 << 52)

/* Make the totals and the peaks follow the charge's new figures. */
static void recount(struct cumoor_charge *charge, uint64_t used, uint64_t reserved, bool promised)
{
	struct outside *outside = &charge->memory->outside;

	assert_held(&charge->memory->lock);
	if (charge->kind == CUMOOR_CHARGE_MANAGED) {
		outside->managed += used - charge->used;
		outside->peak_managed = max_u64(outside->peak_managed, outside->managed);
	} else {
		uint64_t given = promised ? 0 : reserved;
		uint64_t given_before = charge->promised ? 0 : charge->reserved;

		outside->used += used - charge->used;
		outside->reserved += reserved - charge->reserved;
		outside->promised += (reserved - given) - (charge->reserved - given_before);
		outside->recent_peak = max_u64(outside->recent_peak, outside->used);
		outside->peak_used = max_u64(outside->peak_used, outside->used);
		memory_add(charge->memory, 0);
		if (given != given_before)
			record_held(!charge->memory->dev, (int64_t)(given - given_before));
	}
	outside->changes += used != charge->used;
	charge->used = used;
	charge->reserved = reserved;
	charge->promised = promised;
}

/* By how much the process's limit is too low for the charge to reserve @bytes. */
static uint64_t over_own_limit(const struct cumoor_charge *charge, uint64_t bytes)
{
	const struct memory *memory = charge->memory;

	return excess(memory->reserved + memory->outside.reserved + excess(bytes, charge->reserved),
		      memory_joint_limit(memory));
}

/* Have @bytes of it in the holding. False, with nothing changed, if there is no room there. */
static bool hold(struct cumoor_charge *charge, uint64_t bytes)
{
	struct holding *holding = &charge->memory->holding;

	if (bytes > charge->held && holding_charge(holding, bytes - charge->held))
		return false;
	if (bytes < charge->held)
		holding_uncharge(holding, charge->held - bytes);
	charge->held = bytes;
	return true;
}

/*
 * With the memory locked: let the charge reserve @bytes, if there is room once the pools have given
 * back what they can. The lock is let go while they wait, but not between their giving and its
 * taking. What it has already is never refused.
 */
static bool make_room(struct cumoor_charge *charge, uint64_t bytes)
{
	struct memory *memory = charge->memory;
	uint64_t missing, pooled = memory->reserved;

	if (charge->kind == CUMOOR_CHARGE_MANAGED)
		return true;
	if (bytes <= charge->reserved) {
		hold(charge, bytes);
		return true;
	}
	missing = over_own_limit(charge, bytes);
	if (!missing && hold(charge, bytes))
		return true;
	missing = max_u64(missing,
			  excess(bytes - charge->held, holding_bound(&memory->holding).room));
	if (missing && missing <= pooled && account_over(memory)) {
		account_trim(account_over(memory), pooled - missing);
		if (!memory->dev)
			registry_shed_cache();
	}
	return !over_own_limit(charge, bytes) && hold(charge, bytes);
}

static int fail_limit(struct memory *memory, uint64_t size, uint64_t limit)
{
	explain_refused_charge(memory, size, limit);
	return -ENOMEM;
}

/* The pools' idle memory, and the registration cache, give way under a budget too. */
static int charge_to_job(struct cumoor_charge *charge, uint64_t bytes)
{
	int err;

	if (charge->kind != CUMOOR_CHARGE_PINNED ||
	    (charge->pin.kind != PIN_NONE && charge->pin.size == bytes))
		return 0;
	module_unpin(&charge->pin);
	err = bytes ? module_pin(NULL, bytes, "", &charge->pin) : 0;
	if (err != -EDQUOT || (!pinned_account && !registry_shed_cache()))
		return err;
	cumoor_trim(NULL, 0);
	return module_pin(NULL, bytes, "", &charge->pin);
}

static int memory_for(enum cumoor_charge_kind kind, int ordinal, struct memory **memory)
{
	struct cumoor_device *dev = NULL;
	int err = library_start_for(FOR_COUNTING);

	if (!err && (unsigned int)kind > CUMOOR_CHARGE_MANAGED)
		err = fail(-EINVAL, "there is no kind of charge %d", kind);
	if (!err && kind != CUMOOR_CHARGE_PINNED)
		err = device_on_card(ordinal, &dev);
	return err ? err : memory_get_for_counting(dev, memory);
}

static bool is_budgeted(enum cumoor_charge_kind kind)
{
	uint64_t limit, used;

	if (kind == CUMOOR_CHARGE_PINNED)
		return module_pin_budget_peek();
	return kind == CUMOOR_CHARGE_DEVICE && module_card_budget_peek(NULL, 0, &limit, &used);
}

/* No setting, however wrong, may take memory out of a budget. */
static int fail_uncounted(enum cumoor_charge_kind kind, int err)
{
	if (process_check() || !is_budgeted(kind))
		return err;
	return fail_within(-EDQUOT,
			   "the job has a budget, so it gets no memory that cannot be counted");
}

/* With the memory locked, which this lets go meanwhile: make_room() with the others' help. */
static bool make_room_among_siblings(struct cumoor_charge *charge, uint64_t bytes)
{
	struct memory *memory = charge->memory;
	bool worth_trying;

	if (over_own_limit(charge, bytes))
		return false;
	mutex_unlock(&memory->lock);
	worth_trying = neighbours.make_room(memory->dev, bytes);
	mutex_lock(&memory->lock);
	return worth_trying && make_room(charge, bytes);
}

/* Likewise, with that of the buffers and of the program's pressure function. */
static bool make_room_among_blocks(struct cumoor_charge *charge, uint64_t bytes)
{
	struct memory *memory = charge->memory;
	bool worth_trying = account_over(memory);

	while (worth_trying) {
		mutex_unlock(&memory->lock);
		worth_trying = pressure_make_way(memory->dev, bytes);
		mutex_lock(&memory->lock);
		if (worth_trying && make_room(charge, bytes))
			return true;
	}
	return false;
}

static int set_aside(struct cumoor_charge *charge, uint64_t bytes)
{
	struct memory *memory = charge->memory;
	uint64_t limit;
	bool fits;

	mutex_lock(&memory->lock);
	limit = bytes ? memory_joint_limit(memory) : UINT64_MAX;
	/* A wish that the driver goes on to refuse would be the peak of the kernel's record. */
	fits = limit == UINT64_MAX || make_room(charge, bytes) ||
	       make_room_among_siblings(charge, bytes) || make_room_among_blocks(charge, bytes);
	list_append(&memory->outside.charges, &charge->link);
	if (fits)
		recount(charge, 0, bytes, true);
	mutex_unlock(&memory->lock);
	return fits ? charge_to_job(charge, bytes) : fail_limit(memory, bytes, limit);
}

int cumoor_charge_create(enum cumoor_charge_kind kind, int ordinal, const char *tag, uint64_t bytes,
			 struct cumoor_charge **out)
{
	struct cumoor_charge *charge;
	struct memory *memory;
	int number, err = out ? memory_for(kind, ordinal, &memory) : fail_null();

	if (err)
		return out ? fail_uncounted(kind, err) : err;
	charge = calloc(1, sizeof(*charge));
	if (!charge)
		return fail_no_memory();
	/* Where the table of tags is full, the memory still counts. */
	number = tag_current() || !tag ? tag_current() : tag_get(tag);
	charge->tag = number < 0 ? 0 : number;
	charge->memory = memory;
	charge->kind = kind;
	charge->born = block_clock;
	err = set_aside(charge, min_u64(bytes, MAX_CHARGE));
	if (err)
		cumoor_charge_destroy(charge);
	else
		*out = charge;
	return err;
}

/* To a trace, a block that changes its size is freed and allocated again. */
static void trace_change(struct cumoor_charge *charge, uint64_t held)
{
	if (charge->trace_id)
		trace_free(charge->trace_id, 0, false);
	charge->trace_id = 0;
	if (charge->used && charge->kind == CUMOOR_CHARGE_DEVICE)
		charge->trace_id =
			trace_alloc(charge->memory->dev->index, charge->used, 0,
				    tag_name(charge->tag), place_name(charge->place), held);
}

int cumoor_charge_set(struct cumoor_charge *charge, uint64_t used, uint64_t reserved)
{
	uint64_t growth, held, limit;
	struct memory *memory;
	unsigned int place;
	bool changed, fits;
	int err = charge ? process_check() : fail_null();

	if (!err && max_u64(used, reserved) > MAX_CHARGE)
		err = fail(-EINVAL, "no charge can be larger than %s", SIZE(MAX_CHARGE));
	if (err)
		return err;
	memory = charge->memory;
	growth = excess(reserved, charge->reserved);
	changed = used != charge->used;
	place = used && !charge->used ? place_of_caller(used) : charge->place;
	mutex_lock(&memory->lock);
	charge->place = place;
	fits = make_room(charge, reserved);
	/* What is past the limit is about to be given back, so it makes no peak. */
	recount(charge, used, reserved, !fits);
	held = memory->reserved + memory->outside.reserved - memory->outside.promised;
	limit = fits ? 0 : memory_joint_limit(memory);
	mutex_unlock(&memory->lock);
	if (changed && process_flags & PROCESS_DEBUGGING && settings.trace)
		trace_change(charge, held);
	err = charge_to_job(charge, reserved);
	return fits ? err : fail_limit(memory, growth, limit);
}

/* In a forked child the locks may be held for good, and the pins are the parent's. */
void cumoor_charge_destroy(struct cumoor_charge *charge)
{
	if (!charge || process_flags & PROCESS_FORKED)
		return;
	mutex_lock(&charge->memory->lock);
	recount(charge, 0, 0, false);
	hold(charge, 0);
	list_remove(&charge->link);
	mutex_unlock(&charge->memory->lock);
	trace_change(charge, 0);
	module_unpin(&charge->pin);
	free(charge);
}

void cumoor_refusals_report(enum cumoor_charge_kind kind, int change)
{
	if (!library_start_for(FOR_COUNTING))
		record_refusals(kind == CUMOOR_CHARGE_PINNED, change);
}
