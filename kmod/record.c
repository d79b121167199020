// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "record.h"

#include "entry.h"
#include "ledger.h"

#define for_each_record(record) list_for_each_entry(record, &cumoor_records, entry.link)

/* The numbers are guarded by cumoor_ledger_lock. */
struct record {
	struct cumoor_entry entry;
	u64 peak_device_bytes;
	u64 peak_pinned_bytes;
	struct cumoor_stats_counts counts; /* of the clients that have ended */
};

static void record_note_peaks(struct record *record, u64 unaccounted_bytes)
{
	struct cumoor_sum sum = cumoor_ledger_under(record->entry.cgroup);
	u64 pinned_bytes = cumoor_host_bytes(sum.held) + sum.unaccounted_bytes + unaccounted_bytes;

	record->peak_device_bytes = max(record->peak_device_bytes, sum.held.device_bytes);
	record->peak_pinned_bytes = max(record->peak_pinned_bytes, pinned_bytes);
}

void cumoor_record_note_peaks(struct cgroup *cgroup, u64 unaccounted_bytes)
{
	struct record *record;

	lockdep_assert_held(&cumoor_ledger_lock);

	for_each_record(record)
		if (cumoor_entry_covers(&record->entry, cgroup))
			record_note_peaks(record, unaccounted_bytes);
}

void cumoor_record_note_end(const struct cumoor_account *account)
{
	struct record *record;

	lockdep_assert_held(&cumoor_ledger_lock);

	for_each_record(record) {
		if (!cumoor_entry_covers(&record->entry, account->cgroup))
			continue;
		/* Its unaccounted bytes may have grown since its last call. */
		record_note_peaks(record, 0);
		cumoor_counts_add(&record->counts, account);
	}
}

static struct record *record_find_or_create(struct cgroup *cgroup)
{
	struct record *record;

	lockdep_assert_held(&cumoor_entries_lock);

	for_each_record(record)
		if (record->entry.cgroup == cgroup)
			return record;

	record = cumoor_entry_create(cgroup, sizeof(*record));
	if (record)
		cumoor_entry_add(&record->entry, &cumoor_records);
	return record;
}

int cumoor_record_read(struct cgroup *cgroup, struct cumoor_ioc_record *figures)
{
	struct record *record;
	int err = -ENOMEM;

	cumoor_entries_lock_pruned();
	record = record_find_or_create(cgroup);
	if (record) {
		mutex_lock(&cumoor_ledger_lock);
		record_note_peaks(record, 0);
		figures->peak_device_bytes = record->peak_device_bytes;
		figures->peak_pinned_bytes = record->peak_pinned_bytes;
		figures->counts = record->counts;
		cumoor_ledger_add_counts(&figures->counts, cgroup);
		mutex_unlock(&cumoor_ledger_lock);
		err = 0;
	}
	mutex_unlock(&cumoor_entries_lock);
	return err;
}
