/* SPDX-License-Identifier: MIT */
/* A third platform: the one under test, with its calls counted and made to fail on request. */
#ifndef CUMOOR_RIG_SPY_H
#define CUMOOR_RIG_SPY_H

#include "rig/rig.h"
#include "rig/spied.h"

/* The table's operations, in its order. */
/* clang-format off */
#define OPERATIONS(X) \
	X(init) X(describe) X(open) X(available) X(region_alloc) X(region_free) \
	X(host_register) X(host_unregister) X(classify) X(stream_create) X(stream_destroy) \
	X(stream_id) X(stream_capture) X(stream_query) X(stream_sync) X(stream_wait) \
	X(stream_call) X(event_create) X(event_record) X(event_query) X(event_sync) X(copy) \
	X(fill) X(address_reserve) X(address_free) X(page_create) X(page_release) X(page_map) \
	X(page_access) X(page_unmap) X(page_export) X(page_import) X(peer_enable) X(scatter) \
	X(graph_begin) X(graph_end) X(graph_launch) X(graph_destroy) X(stamp_create) \
	X(stamp_elapsed) X(within) X(add) X(event_record_all) X(release)
/* clang-format on */
#define SPIED(op) struct spied op;

/* A failure is -EIO by default. A wait, or a call that gives something back, is still made. */
extern struct spy {
	struct spied any; /* every operation */
	OPERATIONS(SPIED)
	atomic_bool drop_waits;		    /* stream_wait() does nothing */
	atomic_bool no_virtual_memory;	    /* set before start() */
	_Atomic size_t largest_register;    /* larger ones fail, if not 0 */
	atomic_uint refused_unmaps;	    /* that the real platform rejected */
	atomic_int registrations, pages;    /* made and not yet undone */
	void (*_Atomic before_query)(void); /* called once, as the next stream_query() begins */
} spy;

/* Call before start(). */
void spy_install(void);

/* Run a random test in a child whose streams wait for no event: it must then see damage. */
void assert_damage_without_waits(void (*run)(uint64_t seed), uint64_t seed);

#endif
