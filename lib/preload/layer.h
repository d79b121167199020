/* SPDX-License-Identifier: MIT */
/* Whether the layer is at work, and the library that it loads when CUDA is first used. */
#ifndef CUMOOR_PRELOAD_LAYER_H
#define CUMOOR_PRELOAD_LAYER_H

#include <cumoor.h>

#include "preload/driver.h"
#include "preload/util.h"

#define LIBRARY_CALLS(X)       \
	X(alloc)               \
	X(allowance_get)       \
	X(block_expose)        \
	X(block_find)          \
	X(captures_report)     \
	X(job_is_budgeted)     \
	X(charge_create)       \
	X(charge_destroy)      \
	X(charge_set)          \
	X(context_borrow)      \
	X(context_end)         \
	X(copy)                \
	X(error)               \
	X(export)              \
	X(free)                \
	X(gate_set)            \
	X(idle_set)            \
	X(neighbours_ask)      \
	X(neighbours_name)     \
	X(peer_enable)         \
	X(pinned_alloc_shared) \
	X(pinned_free)         \
	X(refusals_report)     \
	X(stats_get)           \
	X(stream_attach)       \
	X(stream_create)       \
	X(sync)                \
	X(system_info)         \
	X(trim)

struct library {
#define DECLARE(name) __typeof__(cumoor_##name) *(name);
	LIBRARY_CALLS(DECLARE)
#undef DECLARE
};

/* Valid while the layer is on. */
extern struct library cumoor;

enum layer_mode {
	LAYER_ASLEEP,
	LAYER_OFF,
	LAYER_FORKED, /* from a process that had started CUDA, so only NVML can be used */
	LAYER_ON,
	LAYER_POOL,
};

extern _Atomic enum layer_mode layer_mode;

/* It is on for a budget's sake, but the library is on another platform and cannot count for it. */
extern _Atomic bool layer_refuses;

enum layer_mode layer_wake(void);

/* For a call of @library, which is `driver` or `nvml`. */
static inline bool layer_is_on(const void *library)
{
	enum layer_mode mode = layer_mode;

	if (mode == LAYER_ASLEEP)
		mode = layer_wake();
	return mode >= (library == &nvml ? LAYER_FORKED : LAYER_ON);
}

/* After cuInit(), whose @result it returns. */
CUresult layer_note_init(CUresult result);

/* Print the library's last error, followed by @consequence, unless @said is set; then set it. */
void layer_say_once(_Atomic bool *said, const char *consequence);

#endif
