/* SPDX-License-Identifier: MIT */
/* A third platform: the one under test, with its calls counted and made to fail on request. */
#ifndef CUMOOR_RIG_SPY_H
#define CUMOOR_RIG_SPY_H

#include "rig/rig.h"

struct spied {
	atomic_uint calls;
	atomic_uint fail_in; /* the call this many from now fails; 0 for none */
	atomic_bool fail_always;
	atomic_int error; /* -EIO if 0 */
};

extern struct spy {
	struct spied available, region_alloc, host_register, stream_create, stream_wait,
		event_create, event_record, copy, scatter, address_reserve, page_create, page_map,
		page_access;
	atomic_bool drop_waits;		 /* stream_wait() does nothing */
	atomic_bool no_virtual_memory;	 /* set before start() */
	_Atomic size_t largest_register; /* larger ones fail, if not 0 */
	atomic_uint refused_unmaps;	 /* that the real platform rejected */
	atomic_int registrations, pages; /* made and not yet undone */
} spy;

/* Call before start(). */
void spy_install(void);

#endif
