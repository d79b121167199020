/* SPDX-License-Identifier: MIT */
/* Every way to get device or pinned memory, behind one pair of calls. */
#ifndef CUMOOR_PRELOAD_SUPPORT_KINDS_H
#define CUMOOR_PRELOAD_SUPPORT_KINDS_H

#include "preload/support/driver.h"

/* A size is a multiple of this, which suits pages, pitches and arrays. */
#define GRANULE (2 * MIB)

struct kind {
	const char *call; /* which is also its tag */
	CUresult (*get)(size_t size, uint64_t *memory);
	CUresult (*put)(uint64_t memory);
	bool pinned;
	bool outlives_context;
	bool rounded; /* only the driver's total for the kind is known, not each block */
};

#define KINDS 13
extern const struct kind kinds[KINDS];

/* A test for each kind in each mode. */
#define TEST_KINDS(name) TEST_LOOP(name, (MODES * KINDS))
#define KIND_OF(turn) (&kinds[(turn) / MODES])
#define MODE_OF(turn) ((turn) % MODES)

uint64_t get_memory(const struct kind *kind, size_t size);

/* Have the driver's pools and graphs give back all that is idle. */
void trim_driver(void);

CUmemAllocationProp pages_on(CUmemLocationType type, int id);
CUmemoryPool create_pool(CUdevice card);

/* Map the page at new addresses, for the first card to use. */
CUdeviceptr map_page(CUmemGenericAllocationHandle page, size_t size);

#endif
