// SPDX-License-Identifier: MIT
/*
 * A ledger that another process of the command has written over. The input is its table up to the
 * rows, and then the start of one row after another.
 */

#include <stdio.h>

#include "fuzz/target.h"
#include "ledger/holding.h"
#include "ledger/record.h"
#include "sys/rank.h"

#define HEAD offsetof(struct ledger_table, rows)
#define ROWS 4
#define ROW_START ((COLUMN_FIRST_CARD + 1) * sizeof(uint64_t))

static const struct ledger *join_own(void)
{
	static struct chain made = { .count = 1 };

	if (!made.ledgers->table) {
		struct ledger_terms terms = { 0 };

		snprintf(terms.job, sizeof(terms.job), "%s", job_scheduled());
		REQUIRE(!ledger_create(made.ledgers, &terms));
		REQUIRE(!setenv(CHAIN_VARIABLE, chain_format(&made).s, 1));
	}
	REQUIRE(chain_join()->count == 1 && chain_join()->ledgers->row >= 0);
	return chain_join()->ledgers;
}

static void write_over(struct ledger_table *table, const uint8_t *data, size_t size)
{
	uint8_t padded[HEAD + ROWS * ROW_START] = { 0 };

	memcpy(padded, data, min_u64(size, sizeof(padded)));
	memcpy(table, padded, HEAD);
	for (size_t row = 0; row < ROWS; row++)
		memcpy(table->rows[row], padded + HEAD + row * ROW_START, ROW_START);
}

/* Whatever the others hold, a charge that is refused or taken back leaves no trace. */
static void try_charges(const struct ledger *ledger, const struct cumoor_device_info *card)
{
	uint64_t before[LEDGER_COLUMNS];
	struct holding holding = { 0 };

	for (size_t i = 0; i < LEDGER_COLUMNS; i++)
		before[i] = ledger->table->rows[ledger->row][i];
	REQUIRE(!holding_open(&holding, card));
	for (uint64_t bytes = 1; bytes; bytes <<= 16) {
		struct bound bound = holding_bound(&holding);

		REQUIRE(bound.room <= bound.limit);
		if (holding_charge(&holding, bytes))
			continue;
		REQUIRE(bytes <= holding_limit(&holding));
		holding_uncharge(&holding, bytes);
	}
	for (size_t i = 0; i < LEDGER_COLUMNS; i++)
		REQUIRE(before[i] == ledger->table->rows[ledger->row][i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cumoor_record record = { .struct_size = sizeof(record) };
	const struct ledger *ledger = join_own();

	write_over(ledger->table, data, size);
	try_charges(ledger, &(struct cumoor_device_info){ .memory_bytes = 80 * GIB });
	try_charges(ledger, NULL);
	record_held(false, 1);
	record_refusals(false, 1);
	REQUIRE(!record_read(ledger, &record));
	return 0;
}
