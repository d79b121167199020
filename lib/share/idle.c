// SPDX-License-Identifier: MIT
/*
 * A job that is at work frees and allocates the same memory at every step. Were that taken in
 * between, its next step would fail, or take it back. So it keeps what it has needed lately, and
 * only a job that is at rest gives all.
 */
#include "share/idle.h"

#include <string.h>

#include "platform/cuda/libcuda.h"
#include "pool/spare.h"

#define REST_NS (300 * NS_PER_MS) /* with no allocation and no free */
#define PERIOD_NS (5 * NS_PER_S)  /* "lately" is this period and the last */
#define MARGIN_SHARE 8		  /* of that need, for the gaps between its blocks */

#define GLANCE_NS (2 * NS_PER_MS)
#define SETTLE_NS (20 * NS_PER_MS) /* queued work that takes longer shows a job at work */
#define RESUME_NS (10 * NS_PER_MS) /* in which a thread that waited for it allocates again */
#define YIELD_NS (200 * NS_PER_MS)
#define TRIM_NS NS_PER_S

/* Of the pools, and of the other allocators. */
struct peaks {
	uint64_t pool, outside;
};

struct watch {
	struct memory *memory; /* NULL until the device is in use */
	uint64_t changes, changed_ns;
	uint64_t period_ns; /* when the present one began */
	struct peaks present, last;
	uint64_t held, idle, outside_used;
};

static struct watch watches[MAX_DEVICES], pinned;
static void (*_Atomic trim_outside)(int ordinal, uint64_t keep);

#define for_each_watch(watch)                                               \
	for ((watch) = watches; (watch) < watches + MAX_DEVICES; (watch)++) \
		if ((watch)->memory)

void cumoor_idle_set(void (*fn)(int ordinal, uint64_t keep))
{
	trim_outside = fn;
}

/* Whether anything has been allocated or freed since the last look. */
static bool look(struct watch *watch)
{
	struct memory *memory = watch->memory;
	struct outside *outside = &memory->outside;
	uint64_t now = now_ns(), outside_held;
	bool period_ends = now - watch->period_ns >= PERIOD_NS, changed;
	struct demand pool = { 0 };

	mutex_lock(&memory->lock);
	if (account_over(memory))
		pool = account_demand(account_over(memory), period_ends);
	watch->present = (struct peaks){ pool.peak, outside->recent_peak };
	if (period_ends) {
		watch->last = watch->present;
		watch->period_ns = now;
		outside->recent_peak = outside->used;
	}
	outside_held = outside->reserved - outside->promised;
	watch->held = memory->reserved + outside_held;
	watch->idle = excess(memory->reserved, pool.least) + excess(outside_held, outside->used);
	watch->outside_used = outside->used;
	changed = watch->changes != pool.changes + outside->changes;
	watch->changes = pool.changes + outside->changes;
	mutex_unlock(&memory->lock);
	if (changed)
		watch->changed_ns = now;
	return changed;
}

void idle_watch(void)
{
	for (int i = 0; i < MAX_DEVICES; i++) {
		const struct cumoor_device *dev = device_if_known(i);

		if (dev && !watches[i].memory)
			watches[i] = (struct watch){ memory_if_known(dev), .period_ns = now_ns() };
		if (watches[i].memory)
			look(&watches[i]);
	}
	pinned.memory = pinned_account ? pinned_account->memory : NULL;
	if (pinned.memory && pinned.memory->holding.count)
		look(&pinned);
}

/* The layer sees every capture, and no other library can begin one on the host platform. */
static bool captures_are_known(const struct cumoor_device *dev)
{
	bool layered;

	settings_lock();
	layered = cumoor_layer_bypass && settings.layer != LAYER_OFF;
	settings_unlock();
	return captures_are_reported || !strcmp(dev->ops->name, "host") ||
	       (layered && !strcmp(dev->ops->name, "cuda"));
}

static bool is_unchanged_until(struct watch *watch, uint64_t end_ns)
{
	while (!look(watch)) {
		if (now_ns() >= end_ns)
			return true;
		sleep_ns(GLANCE_NS);
	}
	return false;
}

/* NULL unless its context is there, which a program without the layer may reset unseen. */
static struct account *usable_account(const struct watch *watch)
{
	struct cumoor_device *dev = watch->memory->dev;
	uint64_t available;

	return dev->open && dev->account && !dev->ops->available(dev->ctx, &available)
		       ? dev->account
		       : NULL;
}

/* A job that has only just stopped is watched for the rest of the time. */
static bool is_at_rest(struct watch *watch, struct account *account)
{
	if (!is_unchanged_until(watch, watch->changed_ns + REST_NS))
		return false;
	return !account || (account_settle(account, SETTLE_NS) &&
			    is_unchanged_until(watch, now_ns() + RESUME_NS));
}

static uint64_t with_margin(uint64_t present, uint64_t last)
{
	uint64_t peak = max_u64(present, last);

	return peak + peak / MARGIN_SHARE;
}

/* The pools keep @keep.pool in all, and the other allocators @keep.outside of what is idle. */
static uint64_t give(struct watch *watch, struct account *account, struct peaks keep, bool settled)
{
	void (*trim)(int ordinal, uint64_t keep) = trim_outside;
	uint64_t before = watch->held;

	if (account)
		account_spare(account, keep.pool, settled, YIELD_NS);
	if (trim)
		trim(watch->memory->dev->info.ordinal, keep.outside);
	look(watch);
	return excess(before, watch->held);
}

static uint64_t yield(struct watch *watch)
{
	struct account *account = usable_account(watch);
	struct peaks keep = { 0 };
	uint64_t given;
	bool at_rest;

	thread_assumes_capture = !captures_are_known(watch->memory->dev);
	at_rest = is_at_rest(watch, account);
	if (!at_rest) {
		keep.pool = with_margin(watch->present.pool, watch->last.pool);
		keep.outside = excess(with_margin(watch->present.outside, watch->last.outside),
				      watch->outside_used);
	}
	given = give(watch, account, keep, at_rest);
	thread_assumes_capture = false;
	return given;
}

static bool keeps_idle(void)
{
	bool keeps;

	settings_lock();
	keeps = settings.keep_idle;
	settings_unlock();
	return keeps;
}

static bool may_give(const struct watch *watch, int ordinal)
{
	return !keeps_idle() && watch->idle && watch->memory->dev->info.ordinal == ordinal;
}

uint64_t idle_offer(int ordinal, uint64_t *held)
{
	const struct watch *watch;
	uint64_t idle = 0;

	*held = 0;
	idle_watch();
	for_each_watch(watch)
	{
		*held += watch->memory->dev->info.ordinal == ordinal ? watch->held : 0;
		idle += may_give(watch, ordinal) ? watch->idle : 0;
	}
	return idle;
}

uint64_t idle_yield(int ordinal)
{
	struct watch *watch;
	uint64_t given = 0;

	idle_watch();
	for_each_watch(watch) given += may_give(watch, ordinal) ? yield(watch) : 0;
	return given;
}

static bool devices_settle(void)
{
	for (int i = 0; i < MAX_DEVICES; i++) {
		struct cumoor_device *dev = device_if_open(i);

		if (!dev)
			continue;
		thread_assumes_capture = !captures_are_known(dev);
		if (!device_settle(dev, SETTLE_NS))
			return false;
	}
	return true;
}

/* The driver may wait for the cards when it unpins, so they must be at rest too. */
uint64_t idle_yield_pinned(void)
{
	uint64_t before;

	idle_watch();
	if (keeps_idle() || !pinned.idle || !is_at_rest(&pinned, NULL))
		return 0;
	before = pinned.held;
	captures_hold_back();
	if (devices_settle())
		account_spare(pinned_account, 0, true, YIELD_NS);
	thread_assumes_capture = false;
	captures_let_go();
	look(&pinned);
	return excess(before, pinned.held);
}

uint64_t idle_trim(void)
{
	struct watch *watch;
	uint64_t given = 0;

	idle_watch();
	for_each_watch(watch)
	{
		struct account *account = usable_account(watch);
		bool settled;

		thread_assumes_capture = !captures_are_known(watch->memory->dev);
		settled = account && account_settle(account, TRIM_NS);
		look(watch);
		given += give(watch, account, (struct peaks){ 0 }, settled);
	}
	thread_assumes_capture = false;
	return given;
}
