/* SPDX-License-Identifier: MIT */
/* Memory that another allocator has taken from the driver, counted beside the pools'. */
#ifndef CUMOOR_MEMORY_CHARGE_H
#define CUMOOR_MEMORY_CHARGE_H

#include "memory/memory.h"
#include "sys/module.h"

/* Its owner changes it under its memory's lock, and others read it under that. */
struct cumoor_charge {
	struct memory *memory;
	struct list link; /* in memory->outside */
	enum cumoor_charge_kind kind;
	uint16_t tag, place;
	bool promised; /* until it is first set */
	uint32_t born;
	uint64_t used, reserved;
	uint64_t held; /* the part of `reserved` that is charged to the holding */
	uint64_t trace_id;
	struct pin pin;
};

#endif
