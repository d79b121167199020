// SPDX-License-Identifier: MIT
/* How much of a card a process may have, and how much of that is left. */

#include <ctype.h>
#include <stdio.h>

#include "memory/memory.h"
#include "sys/limit.h"
#include "sys/module.h"
#include "sys/process.h"
#include "sys/size.h"

static struct card_name name_of(const struct cumoor_allowance *allowance)
{
	struct card_name name;

	snprintf(name.s, sizeof(name.s), "%.32s%s%.32s", allowance->pci,
		 *allowance->slice ? "/" : "", allowance->slice);
	for (char *at = name.s; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return name;
}

static int allowance_from_settings(struct card_name card, uint64_t memory_bytes,
				   struct cumoor_allowance *allowance)
{
	uint64_t own = UINT64_MAX;
	int err = settings_load_for(FOR_A_LOOK);

	if (err)
		return err;
	settings_lock();
	if (limit_is_set(false))
		size_parse_limit(limit_text(false), memory_bytes, &own);
	settings_unlock();
	allowance->reserved_bytes = allowance->pool_bytes = 0;
	allowance->room_bytes = holding_peek(card.s, memory_bytes, &allowance->limit_bytes).room;
	allowance->limit_bytes = min_u64(allowance->limit_bytes, own);
	allowance->room_bytes = min_u64(allowance->room_bytes, own);
	return 0;
}

static int allowance_from_memory(struct cumoor_device *dev, struct cumoor_allowance *allowance)
{
	struct memory *memory;
	int err = memory_get_for_counting(dev, &memory);

	if (err)
		return err;
	mutex_lock(&memory->lock);
	allowance->limit_bytes = memory_joint_limit(memory);
	allowance->pool_bytes = memory->reserved;
	allowance->reserved_bytes = memory->reserved + memory->outside.reserved;
	allowance->room_bytes = min_u64(excess(allowance->limit_bytes, allowance->reserved_bytes),
					holding_bound(&memory->holding).room);
	mutex_unlock(&memory->lock);
	return 0;
}

int cumoor_allowance_get(int ordinal, uint64_t memory_bytes, struct cumoor_allowance *allowance)
{
	struct cumoor_allowance ours = { .struct_size = sizeof(ours) };
	struct cumoor_device *dev = NULL;
	int err = struct_copy_in(&ours, allowance);

	if (!err && library_use() != FOR_A_LOOK && ordinal >= 0 && !process_check())
		err = device_on_card(ordinal, &dev);
	if (err)
		return err;
	if (dev && memory_if_known(dev))
		err = allowance_from_memory(dev, &ours);
	else
		err = allowance_from_settings(dev ? card_name(&dev->info) : name_of(&ours),
					      memory_bytes, &ours);
	return err ? err : struct_copy_out(allowance, &ours);
}

bool cumoor_job_is_budgeted(void)
{
	uint64_t limit, used;

	return module_card_budget_peek(NULL, 0, &limit, &used) || module_pin_budget_peek();
}
