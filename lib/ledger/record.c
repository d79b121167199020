// SPDX-License-Identifier: MIT
#include "ledger/record.h"

#include "ledger/chain.h"
#include "sys/error.h"
#include "sys/module.h"

static void raise_peak(const struct ledger *ledger, int column, _Atomic uint64_t *peak)
{
	uint64_t seen = *peak, sum = ledger_sum(ledger, column, seen);

	while (sum > seen && !atomic_compare_exchange_weak(peak, &seen, sum))
		continue;
}

void record_held(bool pinned, int64_t change)
{
	int column = pinned ? COLUMN_ALL_PINNED : COLUMN_ALL_CARDS;
	const struct chain *chain = chain_join();
	const struct ledger *ledger;

	chain_for_each(ledger, chain) {
		if (ledger->row < 0)
			continue;
		ledger_add(ledger, column, change);
		if (change > 0)
			raise_peak(ledger, column, &ledger->table->peaks[pinned]);
	}
}

void record_refusals(bool pinned, int change)
{
	const struct chain *chain = chain_join();
	const struct ledger *ledger;

	chain_for_each(ledger, chain)
		ledger->table->refusals[pinned] += change;
	module_note_refusals(pinned, change);
}

void record_moved(enum cumoor_direction direction, uint64_t bytes)
{
	const struct chain *chain = chain_join();
	const struct ledger *ledger;

	chain_for_each(ledger, chain)
		ledger->table->moved[direction] += bytes;
	module_note_moved(direction, bytes);
}

/* A caller may have taken back a refusal that was never counted. */
static uint64_t count_of(int64_t refusals)
{
	return refusals < 0 ? 0 : refusals;
}

int record_read(const struct ledger *ledger, struct cumoor_record *record)
{
	const struct ledger_table *table = ledger->table;
	struct cumoor_record ours = {
		.struct_size = sizeof(ours),
		.peak_device_bytes = table->peaks[false],
		.peak_pinned_bytes = table->peaks[true],
		.device_refusals = count_of(table->refusals[false]),
		.pinned_refusals = count_of(table->refusals[true]),
		.processes = table->processes,
		.exited = table->exited,
	};

	for (int i = 0; i < CUMOOR_DIRECTIONS; i++)
		ours.moved_bytes[i] = table->moved[i];
	return struct_copy_out(record, &ours);
}
