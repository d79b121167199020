/* SPDX-License-Identifier: MIT */
/*
 * What the process has taken from the system under one limit: of a device's memory, or of pinned
 * memory. This layer makes and maps it, and knows nothing of the blocks that it is cut into.
 */
#ifndef CUMOOR_MEMORY_MEMORY_H
#define CUMOOR_MEMORY_MEMORY_H

#include "ledger/holding.h"
#include "platform/device.h"
#include "sys/containers/list.h"
#include "sys/lock.h"

#define SMALL_PAGE (2 * MIB)

/* What other allocators hold; see memory/charge.h. */
struct outside {
	struct list charges;
	uint64_t used, reserved, managed;
	uint64_t promised; /* is in `reserved`, but the driver has not given it yet */
	uint64_t peak_used, peak_managed;
	uint64_t recent_peak; /* of `used`; see share/idle.c */
	uint64_t peak_joint;  /* of `reserved` and the pools' together */
	uint64_t changes;
};

struct memory {
	struct cumoor_device *dev; /* NULL for pinned memory */
	struct holding holding;	   /* the pools' and the charges', as other processes see it */

	/* Guards the rest, the regions and their pages. A device's comes before the pinned one. */
	struct mutex lock;
	uint64_t limit;		   /* of what the pools reserve */
	uint64_t joint_limit;	   /* of that and the charges; UINT64_MAX unless somebody set one */
	size_t page_size;	   /* for new regions of large blocks */
	_Atomic uint64_t reserved; /* an overflow page leaves the pinned count without the lock */
	uint64_t peak_reserved, overflow, driver_calls;
	struct list regions, hooks, imports;
	struct cumoor_device **peers; /* whose kernels may reach it */
	size_t peer_count, peer_room;
	struct outside outside;
	_Atomic enum settings_use configured_for;
};

/* That of @dev, or pinned memory if that is NULL. Checks for fork and exit. */
int memory_get(struct cumoor_device *dev, struct memory **memory);

/* The same, with the library started for counting. @dev need not be open. */
int memory_get_for_counting(struct cumoor_device *dev, struct memory **memory);

/* NULL if nobody has asked for it. */
struct memory *memory_if_known(const struct cumoor_device *dev);

/* The limit that the settings give it. */
uint64_t memory_configured_limit(const struct cumoor_device *dev);

void memory_set_limit(struct memory *memory, uint64_t limit);

/* The driver has given the pools @bytes, which the caller had charged to the holding. */
void memory_add(struct memory *memory, size_t bytes);

/* They have gone back, and leave the holding too. Pinned memory need not be locked. */
void memory_subtract(struct memory *memory, size_t bytes);

/*
 * What the pools and the charges may reserve together, if other processes hold nothing.
 * cumoor_limit_set() can raise the process's own limit, but none that it shares.
 */
static inline uint64_t memory_joint_limit(const struct memory *memory)
{
	assert_held(&memory->lock);
	return min_u64(max_u64(memory->joint_limit, memory->limit),
		       holding_limit(&memory->holding));
}

/* What the pools may reserve beside the charges. */
static inline uint64_t memory_pool_limit(const struct memory *memory)
{
	return min_u64(memory->limit, excess(memory_joint_limit(memory), memory->outside.reserved));
}

/* How many bytes the limits and the driver would allow now, leaving @headroom on the card. */
uint64_t memory_room(const struct memory *memory, uint64_t headroom);

#endif
