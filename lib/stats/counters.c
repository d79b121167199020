// SPDX-License-Identifier: MIT
/* An account's figures. */

#include "gc/meter.h"
#include "pool/reclaim.h"
#include "pool/spare.h"
#include "stats/census.h"

static void add_account(struct account *account, struct cumoor_stats *stats)
{
	const struct pool *pool;
	const struct lane *lane;

	stats->pending_bytes = account->pending_bytes;
	stats->failures = account->failures;
	stats->pages_moved = account->pages_moved;
	stats->suspended_bytes = account->absent.bytes;
	stats->suspended_host_bytes = account->absent.host_bytes;
	stats->suspended_disk_bytes = account->absent.disk_bytes;
	lanes_lock_all(account);
	account_for_each_lane(pool, lane, account) {
		stats->used_bytes += lane->used;
		stats->peak_used_bytes += lane->ceiling;
		stats->blocks += lane->allocations - lane->frees;
		stats->allocations += lane->allocations;
	}
	lanes_unlock_all(account);
	stats->peak_used_bytes = max_u64(stats->peak_used_bytes, account->earlier_peak);
}

static void read_counters(const struct memory *memory, struct cumoor_stats *stats)
{
	const struct traffic *traffic = memory->dev ? memory->dev->traffic : host_traffic;

	assert_held(&memory->lock);
	*stats = (struct cumoor_stats){
		.struct_size = sizeof(*stats),
		.reserved_bytes = memory->reserved,
		.peak_reserved_bytes = memory->peak_reserved,
		.overflow_bytes = memory->overflow,
		.limit_bytes = min_u64(memory->limit, holding_limit(&memory->holding)),
		.driver_calls = memory->driver_calls,
		.outside_used_bytes = memory->outside.used,
		.outside_reserved_bytes = memory->outside.reserved - memory->outside.promised,
		.managed_bytes = memory->outside.managed,
	};
	for (int i = 0; i < CUMOOR_DIRECTIONS; i++)
		stats->traffic[i] = (struct cumoor_traffic){ traffic[i].bytes, traffic[i].ns };
	if (account_over(memory))
		add_account(account_over(memory), stats);
}

void memory_stats(struct memory *memory, struct cumoor_stats *stats)
{
	mutex_lock(&memory->lock);
	read_counters(memory, stats);
	mutex_unlock(&memory->lock);
}

/* The warm path does not see the charges, so the two peaks of use may be of different times. */
void memory_stats_joint(struct memory *memory, struct cumoor_stats *stats)
{
	const struct outside *outside = &memory->outside;

	mutex_lock(&memory->lock);
	read_counters(memory, stats);
	stats->used_bytes += stats->outside_used_bytes;
	stats->reserved_bytes += stats->outside_reserved_bytes;
	stats->peak_reserved_bytes = outside->peak_joint;
	stats->peak_used_bytes =
		max_u64(max_u64(stats->used_bytes, stats->peak_used_bytes),
			min_u64(stats->peak_used_bytes + outside->peak_used, outside->peak_joint));
	stats->allocations += outside->changes;
	mutex_unlock(&memory->lock);
}

int cumoor_stats_get(struct cumoor_device *dev, struct cumoor_stats *stats)
{
	struct cumoor_stats ours;
	struct account *account;
	int err = account_get(dev, &account);

	if (err)
		return err;
	account_lock(account);
	if (account->gc)
		meters_collect(account->gc);
	account_collect(account, NULL);
	account_unlock(account);
	memory_stats(account->memory, &ours);
	return struct_copy_out(stats, &ours);
}

int cumoor_peaks_reset(struct cumoor_device *dev)
{
	struct account *account;
	int err = account_get(dev, &account);

	if (err)
		return err;
	account_lock(account);
	account->recent_peak = account_demand(account, true).peak;
	account->earlier_peak = 0;
	account->memory->peak_reserved = 0;
	account->memory->outside.peak_used = account->memory->outside.used;
	account->memory->outside.peak_joint = 0;
	memory_add(account->memory, 0);
	account_unlock(account);
	return 0;
}
